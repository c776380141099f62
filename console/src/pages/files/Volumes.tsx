import { NativeSelect } from "@mantine/core";
import { Link } from "react-router";
import { api } from "../../api/client";
import { useAll } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { bytes, count, money } from "../../format/amounts";
import { useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { NameField, WholeField } from "../../parts/fields";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Meter, Status } from "../../parts/values";
import { Snapshots } from "./Snapshots";

type Volume = Schemas["Volume"];

function Place() {
  const shared = useAll("file-systems", {}).data ?? [];
  const data = [
    { value: "", label: "The disk of the first node that uses it" },
    ...shared.map(({ name }) => ({ value: name, label: `The shared file system ${name}` })),
  ];
  return shared.length > 0 && <NativeSelect name="file_system" label="Where" data={data} />;
}

const create = action({
  label: "New volume",
  title: "New volume",
  text: "It is charged by its size until you delete it, if the operator has set a price.",
  fields: (
    <>
      <NameField data-autofocus />
      <WholeField name="size" label="Size in GiB" defaultValue={10} />
      <Place />
    </>
  ),
  run: (form) =>
    api.post(
      "volumes",
      {},
      { name: form.text("name"), size_gib: form.number("size"), file_system: form.optional("file_system") },
    ),
  done: ({ name, hourly_price, currency }) =>
    `${name} is ready. It costs ${money(hourly_price, currency)} an hour.`,
});

export const resize = ({ id, name, size_gib }: Volume) =>
  action({
    label: "Resize",
    title: `Resize ${name}`,
    fields: <WholeField name="size" label="Size in GiB" defaultValue={size_gib} data-autofocus />,
    run: (form) => api.patch("volumes/{id}", { id }, { size_gib: form.number("size") }),
  });

const remove = ({ id, name }: Volume) =>
  action({
    label: "Delete",
    danger: true,
    title: `Delete ${name}?`,
    text: "All its files are erased. This cannot be undone.",
    run: () => api.delete("volumes/{id}", { id }),
    done: `${name} is deleted.`,
  });

export default function Volumes() {
  const { is, controls } = useWho();
  return (
    <Page
      title="Volumes"
      about="Disks that outlive an allocation. Mount one when you launch."
      actions={is("member") && <ActionButton does={create} variant="filled" />}
    >
      <Section>
        <List
          path="volumes"
          params={{}}
          columns={{
            Name: ({ id, name }) => <Link to={`/volumes/${id}`}>{name}</Link>,
            Status: ({ status }) => <Status of={status} />,
            Used: ({ used_bytes, size_gib }) => (
              <>
                {bytes(used_bytes)} of {size_gib} GiB
                <Meter label="Used" part={used_bytes} whole={size_gib * 2 ** 30} />
              </>
            ),
            "Mounted by": ({ mounted_by }) =>
              mounted_by.length ? count(mounted_by.length, "allocation") : "–",
            ">An hour": ({ hourly_price, currency }) => money(hourly_price, currency),
            ">Cost so far": ({ cost, currency }) => money(cost, currency),
          }}
          actions={(each) => [each.name, ...(controls(each) ? [resize(each), remove(each)] : [])]}
          empty={["No volumes", "Make one to keep data and checkpoints between runs."]}
        />
      </Section>
      <Snapshots />
    </Page>
  );
}
