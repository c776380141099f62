import { Checkbox, TextInput } from "@mantine/core";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { NameField } from "../../parts/fields";
import { Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Noted, Tag, When } from "../../parts/values";

const set = (known?: Schemas["VmImage"]) =>
  action({
    label: known ? "Change" : "New image",
    title: known ? `Change ${known.name}` : "New image",
    fields: (
      <>
        {!known && <NameField data-autofocus />}
        <TextInput name="description" label="Description" defaultValue={known?.description} />
        <TextInput
          name="url"
          label="Address of the qcow2 or raw disk"
          required
          defaultValue={known?.url ?? ""}
        />
        <TextInput name="sha256" label="SHA-256" required defaultValue={known?.sha256} />
        <Checkbox name="uefi" label="Boot it with UEFI, as large GPUs need" defaultChecked={known?.uefi} />
        <Checkbox name="default" label="For slices that name no image" defaultChecked={known?.default} />
      </>
    ),
    run: (form) =>
      api.put(
        "admin/vm-images/{name}",
        { name: known?.name ?? form.text("name") },
        {
          description: form.text("description"),
          url: form.text("url"),
          sha256: form.text("sha256"),
          uefi: form.checked("uefi"),
          default: form.checked("default"),
        },
      ),
  });

const remove = (name: string) =>
  action({
    label: "Delete",
    danger: true,
    title: `Delete ${name}?`,
    text: "No new slice can start from it. Those that did keep their disks.",
    run: () => api.delete("admin/vm-images/{name}", { name }),
  });

export function VmImages() {
  const { operator } = useWho();
  return (
    <Section title="Images for virtual machines" actions={operator && <ActionButton does={set()} />}>
      <List
        path="admin/vm-images"
        params={{}}
        columns={{
          Name: (of) => (
            <Noted note={of.description}>
              <strong>{of.name}</strong> {of.default && <Tag>Default</Tag>}
            </Noted>
          ),
          Firmware: ({ uefi }) => (uefi ? "UEFI" : "BIOS"),
          "SHA-256": ({ sha256 }) => <code>{sha256.slice(0, 12)}</code>,
          Changed: ({ updated_at }) => <When at={updated_at} />,
        }}
        actions={operator ? (of) => [of.name, set(of), remove(of.name)] : undefined}
        empty={["No images"]}
      />
    </Section>
  );
}
