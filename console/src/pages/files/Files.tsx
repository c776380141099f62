import { TextInput } from "@mantine/core";
import { address, api, download } from "../../api/client";
import { readAll, useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { bytes } from "../../format/amounts";
import { useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { Page } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Meter, When } from "../../parts/values";
import { Entry, Folder, inside, usePath } from "./Folder";

type Stored = Schemas["StorageEntry"];

const save = ({ path, name }: Stored) =>
  action({ label: "Download", run: () => download("storage/download", { path }, name) });

const rename = ({ path, name }: Stored) =>
  action({
    label: "Rename or move",
    title: `Rename or move ${name}`,
    fields: (
      <TextInput name="to" label="Path" required defaultValue={path} autoComplete="off" data-autofocus />
    ),
    run: (form) => api.post("storage/rename", { path, to: form.raw("to") }),
  });

const remove = ({ path, name, is_folder }: Stored) =>
  action({
    label: "Delete",
    danger: true,
    title: `Delete ${name}?`,
    text: `${is_folder ? "It and all that is in it are" : "It is"} gone for the whole project. This cannot be undone.`,
    run: () => api.delete("storage/delete", { path, recursive: is_folder }),
    done: `${name} is deleted.`,
  });

export default function Files() {
  const path = usePath();
  const writes = useWho().is("member");
  const usage = useGet("storage/usage", {}).data;
  const newFolder = action({
    label: "New folder",
    title: "New folder",
    fields: <TextInput name="name" label="Name" required autoComplete="off" data-autofocus />,
    run: (form) => api.post("storage/mkdir", { path: inside(path, form.text("name")) }),
  });
  const upload = {
    urlOf: (path: string) => address("put", "storage/upload", { path }),
    paths: async () => (await readAll("storage/list", { path })).map((each) => each.path),
  };
  const used = usage && (
    <div className="small">
      {bytes(usage.used_bytes)} of {bytes(usage.quota_bytes)} used
      <Meter label="Storage used" part={usage.used_bytes} whole={usage.quota_bytes} />
    </div>
  );
  return (
    <Page title="Files" about="Datasets and results that the whole project shares." actions={used}>
      <Folder
        top="All files"
        upload={writes ? upload : undefined}
        actions={writes && <ActionButton does={newFolder} />}
      >
        <List
          path="storage/list"
          params={{ path }}
          columns={{
            Name: (each) => <Entry path={each.path} folder={each.is_folder} />,
            Changed: ({ modified_at }) => <When at={modified_at} />,
            ">Size": (each) => !each.is_folder && bytes(each.size_bytes),
          }}
          actions={(each) => [
            each.name,
            !each.is_folder && save(each),
            writes && rename(each),
            writes && remove(each),
          ]}
          empty={["This folder is empty"]}
        />
      </Folder>
    </Page>
  );
}
