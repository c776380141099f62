import { Textarea, TextInput } from "@mantine/core";
import { Route, Routes } from "react-router";
import { api } from "../../api/client";
import { readAll, useAll } from "../../api/queries";
import { atLeast, useProject, useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { Page, Section, Tabs } from "../../parts/layout";
import { Loaded, NotAllowed } from "../../parts/states";
import { List } from "../../parts/tables";
import { When } from "../../parts/values";
import { NoPage } from "../Pages";
import { Invitations, Members } from "./Members";
import { Registries } from "./Registries";
import { ServiceAccounts } from "./ServiceAccounts";
import { Webhooks } from "./Webhooks";

function People({ of, id, role }: { of: "projects" | "orgs"; id: string; role?: string | null }) {
  return (
    <>
      <Members of={of} id={id} role={role} />
      {atLeast(role, "admin") && <Invitations of={of} id={id} role={role} />}
    </>
  );
}

function OrgPeople({ id }: { id: string }) {
  return (
    <Loaded query={useAll("orgs", {}, { global: true })}>
      {(orgs) => {
        const role = orgs.find((org) => org.id === id)?.role;
        return role ? (
          <People of="orgs" id={id} role={role} />
        ) : (
          <NotAllowed>You are a member of this project, but not of its org.</NotAllowed>
        );
      }}
    </Loaded>
  );
}

const setSecret = (name?: string) =>
  action({
    label: name ? "Replace" : "New secret",
    title: name ? `Replace ${name}` : "New secret",
    fields: (
      <>
        {!name && (
          <TextInput
            name="name"
            label="Name"
            required
            placeholder="HF_TOKEN"
            pattern="[A-Za-z_][A-Za-z0-9_]*"
            title="As a variable's: letters, digits and underscores."
            autoComplete="off"
            data-autofocus
          />
        )}
        <Textarea
          name="value"
          label="Value"
          required
          spellCheck={false}
          description="The console cannot show it again."
        />
      </>
    ),
    run: async (form) => {
      const chosen = name ?? form.text("name");
      if (!name && (await readAll("secrets", {})).some((each) => each.name === chosen))
        throw new Error(`There is a secret named ${chosen}. To change its value, choose Replace in its row.`);
      return api.put("secrets/{name}", { name: chosen }, { value: form.raw("value") });
    },
    done: "Saved.",
  });

function Secrets() {
  const writes = useWho().is("admin");
  const remove = (name: string) =>
    action({
      label: "Delete",
      danger: true,
      title: `Delete ${name}?`,
      text: "Its value is lost, and new work cannot ask for it.",
      run: () => api.delete("secrets/{name}", { name }),
    });
  return (
    <Section
      title="Secrets"
      about="An allocation that asks for one gets it as a variable."
      actions={writes && <ActionButton does={setSecret()} />}
    >
      <List
        path="secrets"
        params={{}}
        columns={{
          Name: ({ name }) => <code>{name}</code>,
          Changed: ({ updated_at }) => <When at={updated_at} />,
        }}
        actions={({ name }) => [name, writes && setSecret(name), writes && remove(name)]}
        empty={["No secrets"]}
      />
    </Section>
  );
}

const TABS: [string, string][] = [
  ["/project", "Members"],
  ["/project/org", "Org"],
  ["/project/service-accounts", "Service accounts"],
  ["/project/secrets", "Secrets"],
  ["/project/webhooks", "Webhooks"],
];

export default function Project() {
  const { id, name, org_id, org_name, role } = useProject();
  const manages = useWho().is("admin");
  return (
    <Page title={`Project ${name}`} about={`In the org ${org_name}. Your role is ${role}.`}>
      <Tabs label="Project" tabs={TABS} />
      <Routes>
        <Route index element={<People of="projects" id={id} role={role} />} />
        <Route path="org" element={<OrgPeople id={org_id} />} />
        <Route path="service-accounts" element={<ServiceAccounts />} />
        <Route
          path="secrets"
          element={
            <>
              <Secrets />
              <Registries />
            </>
          }
        />
        <Route path="webhooks" element={<Webhooks manages={manages} />} />
        <Route path="*" element={<NoPage />} />
      </Routes>
    </Page>
  );
}
