import { api } from "../../api/client";
import { useAll } from "../../api/queries";
import { bytes } from "../../format/amounts";
import { useWho } from "../../frame/who";
import { action } from "../../parts/actions";
import { Section } from "../../parts/layout";
import { Table } from "../../parts/tables";
import { Noted, Status, When } from "../../parts/values";

const remove = (id: string, name: string) =>
  action({
    label: "Delete",
    danger: true,
    title: `Delete the snapshot ${name}?`,
    text: "Nothing more can start from it. Its clones keep their disks.",
    run: () => api.delete("snapshots/{id}", { id }),
  });

/** Only where there are any, since many clouds sell no virtual machines. */
export function Snapshots() {
  const { controls } = useWho();
  const snapshots = useAll("snapshots", {}).data;
  if (!snapshots?.length) return null;
  return (
    <Section
      title="Snapshots"
      about="To clone one, choose it as the image when you launch a virtual machine."
    >
      <Table
        rows={snapshots}
        columns={{
          Name: ({ name, vm_image, node_name }) => (
            <Noted note={`From ${vm_image}, on ${node_name}`}>{name}</Noted>
          ),
          Status: ({ status, reason }) => (
            <Noted note={reason}>
              <Status of={status} />
            </Noted>
          ),
          Taken: ({ created_at }) => <When at={created_at} />,
          ">Size": ({ size_bytes }) => (size_bytes ? bytes(size_bytes) : "–"),
        }}
        actions={(of) => [of.name, controls(of) && remove(of.id, of.name)]}
        empty={["No snapshots"]}
      />
    </Section>
  );
}
