import { NativeSelect } from "@mantine/core";
import { useState } from "react";
import { useParams } from "react-router";
import { address, download } from "../../api/client";
import { readAll, useAll, useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { bytes } from "../../format/amounts";
import { useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { Page } from "../../parts/layout";
import { Empty, Loaded } from "../../parts/states";
import { List } from "../../parts/tables";
import { Status, When } from "../../parts/values";
import { Entry, Folder, nameOf, usePath } from "./Folder";
import { resize } from "./Volumes";

function Contents({ of: { id, name, node_id, file_system } }: { of: Schemas["Volume"] }) {
  const path = usePath();
  const member = useWho().is("member");
  const placed = !!(node_id ?? file_system);
  const nodes = useAll("nodes", {}, { enabled: !placed }).data?.filter(
    (each) => each.status === "active" && !each.simulated,
  );
  const [picked, pick] = useState("");
  const node = placed ? undefined : picked || nodes?.[0]?.name;
  const upload = {
    urlOf: (path: string) => address("put", "volumes/{id}/files", { id, path, node }),
    paths: async () =>
      (placed ? await readAll("volumes/{id}/files", { id, path }) : []).map((each) => each.path),
  };
  const save = (path: string) =>
    action({
      label: "Download as tar",
      run: () => download("volumes/{id}/files/archive", { id, path }, `${nameOf(path) || name}.tar`),
    });
  const place = !!nodes?.length && (
    <label className="row">
      <span className="quiet">Keep it on</span>
      <NativeSelect
        data={nodes.map((each) => each.name)}
        value={node}
        onChange={({ target }) => pick(target.value)}
      />
    </label>
  );
  return (
    <Folder
      top={name}
      upload={member ? upload : undefined}
      actions={member && (placed ? <ActionButton does={save(path)} /> : place)}
    >
      {placed ? (
        <List
          path="volumes/{id}/files"
          params={{ id, path }}
          columns={{
            Name: (each) => <Entry path={each.path} folder={each.kind === "folder"} />,
            Changed: ({ modified_at }) => <When at={modified_at} />,
            ">Size": ({ size_bytes }) => size_bytes !== null && bytes(size_bytes),
          }}
          actions={(each) => [nameOf(each.path), member && save(each.path)]}
          empty={["This folder is empty"]}
        />
      ) : (
        <Empty title="This volume is empty">
          The first upload or mount puts it on a node. Work that mounts it then runs there.
        </Empty>
      )}
    </Folder>
  );
}

export default function Volume() {
  const query = useGet("volumes/{id}", { id: useParams().id! });
  const of = query.data;
  const { controls } = useWho();
  return (
    <Page
      title={of?.name ?? "Volume"}
      about={of && `${bytes(of.used_bytes)} of ${of.size_gib} GiB, when last measured`}
      back={["/volumes", "Volumes"]}
      badge={of && <Status of={of.status} />}
      actions={of && controls(of) && <ActionButton does={resize(of)} />}
    >
      <Loaded query={query}>{(of) => <Contents of={of} />}</Loaded>
    </Page>
  );
}
