import { NativeSelect, Textarea, TextInput } from "@mantine/core";
import { Link, Route, Routes } from "react-router";
import { api } from "../../api/client";
import { useAll } from "../../api/queries";
import { words } from "../../format/text";
import { timeZone } from "../../format/time";
import { atLeast, useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { NameField, PasswordField } from "../../parts/fields";
import { Facts, Page, Section, Tabs } from "../../parts/layout";
import { Loaded } from "../../parts/states";
import { List, Table } from "../../parts/tables";
import { Tag, When } from "../../parts/values";
import { NoPage } from "../Pages";
import { Lifetime, type Scope, Scopes, showToken, tokenActions, tokenColumns } from "./tokens";

function Profile() {
  const { user, operator } = useWho();
  const email = action({
    label: "Change email",
    title: "Change your email address",
    fields: (
      <TextInput
        name="email"
        type="email"
        label="Email"
        required
        defaultValue={user.email ?? ""}
        description="Notifications go there."
        data-autofocus
      />
    ),
    run: (form) => api.patch("users/me", {}, { email: form.text("email") }),
    done: "Saved.",
  });
  const password = action({
    label: user.has_password ? "Change password" : "Set a password",
    title: "Your password",
    fields: (
      <>
        {user.has_password && (
          <TextInput
            name="current"
            type="password"
            label="Current password"
            required
            autoComplete="current-password"
            data-autofocus
          />
        )}
        <PasswordField label="New password" />
      </>
    ),
    run: (form) =>
      user.has_password
        ? api.post(
            "users/me/password",
            {},
            { current_password: form.raw("current"), password: form.raw("password") },
          )
        : api.post("admin/users/{id}/password", { id: user.id }, { password: form.raw("password") }),
    done: "Your password is set.",
  });
  return (
    <Section
      title="Profile"
      actions={
        <>
          <ActionButton does={email} />
          {(user.has_password || operator) && <ActionButton does={password} />}
        </>
      }
    >
      <Facts
        facts={{
          Username: user.username,
          Email: user.email ?? "None",
          Role: words(user.role),
          "Time zone": `${timeZone}, from this browser`,
          Joined: <When at={user.created_at} />,
        }}
      />
    </Section>
  );
}

function OrgChoice() {
  const orgs = useAll("orgs", {}, { global: true });
  return (
    <Loaded query={orgs}>
      {(all) => (
        <NativeSelect
          name="org"
          label="In the org"
          data={all
            .filter(({ role }) => atLeast(role, "admin"))
            .map(({ id, name }) => ({ value: id, label: name }))}
        />
      )}
    </Loaded>
  );
}

const newProject = action({
  label: "New project",
  title: "New project",
  fields: (
    <>
      <NameField data-autofocus />
      <OrgChoice />
    </>
  ),
  run: (form) => api.post("projects", {}, { name: form.text("name"), org_id: form.optional("org") }),
});

const newOrg = action({
  label: "New org",
  title: "New org",
  text: "An org has its own balance, members and projects.",
  fields: <NameField data-autofocus />,
  run: (form) => api.post("orgs", {}, { name: form.text("name") }),
});

function Projects() {
  const { projects, user } = useWho();
  const makeDefault = (id: string) =>
    action({ label: "Make default", run: () => api.patch("users/me", {}, { default_project: id }) });
  return (
    <Section
      title="Projects"
      actions={
        <>
          <ActionButton does={newOrg} />
          <ActionButton does={newProject} />
        </>
      }
    >
      <Table
        rows={projects}
        columns={{
          Project: ({ id, name }) => (
            <>
              <Link to={`/allocations?in=${id}`}>{name}</Link>{" "}
              {id === user.default_project_id && <Tag>Default</Tag>}
            </>
          ),
          Org: ({ org_name }) => org_name,
          "Your role": ({ role }) => words(role ?? ""),
        }}
        actions={({ id, name }) => [name, id !== user.default_project_id && makeDefault(id)]}
        empty={["You are in no project"]}
      />
    </Section>
  );
}

const addKey = action({
  label: "Add a key",
  title: "Add an SSH key",
  fields: (
    <>
      <Textarea
        name="key"
        label="Public key"
        required
        rows={4}
        placeholder="ssh-ed25519 AAAA…"
        description="The contents of a file such as ~/.ssh/id_ed25519.pub."
        data-autofocus
      />
      <TextInput name="name" label="Name" placeholder="The key's comment" />
    </>
  ),
  run: (form) => api.post("ssh-keys", {}, { public_key: form.text("key"), name: form.optional("name") }),
});

function Keys() {
  const remove = (id: string, name: string) =>
    action({
      label: "Remove",
      danger: true,
      title: `Remove ${name}?`,
      text: "It no longer opens any allocation.",
      run: () => api.delete("ssh-keys/{id}", { id }),
    });
  return (
    <Section title="SSH keys" actions={<ActionButton does={addKey} />}>
      <List
        path="ssh-keys"
        params={{}}
        global
        columns={{
          Name: ({ name }) => name,
          Fingerprint: ({ fingerprint }) => <code>{fingerprint}</code>,
          Added: ({ created_at }) => <When at={created_at} />,
        }}
        actions={({ id, name }) => [name, remove(id, name)]}
        empty={["No keys", "The gpuaas ssh command makes one for you, or you can add your own."]}
      />
    </Section>
  );
}

const newToken = action({
  label: "New token",
  title: "New token",
  fields: (
    <>
      <NameField data-autofocus />
      <Lifetime none="Never" />
      <details>
        <summary>Limit what it may do</summary>
        <Scopes />
      </details>
    </>
  ),
  run: (form) => {
    const scopes = form.chosen<Scope>("scopes");
    return api.post(
      "tokens",
      {},
      {
        name: form.text("name"),
        expires_in: form.number("expires_in") || undefined,
        scopes: scopes.length ? scopes : undefined,
      },
    );
  },
  show: showToken,
});

function Tokens() {
  return (
    <Section
      title="Tokens"
      about="They act as you. Give one to a script in GPUAAS_TOKEN. Your sign-ins are listed too."
      actions={<ActionButton does={newToken} />}
    >
      <List
        path="tokens"
        params={{}}
        global
        columns={tokenColumns}
        actions={(token) => [
          token.name,
          ...tokenActions(
            token,
            () => api.post("tokens/{id}/rotate", { id: token.id }, {}),
            () => api.delete("tokens/{id}", { id: token.id }),
          ),
        ]}
        empty={["No tokens"]}
      />
    </Section>
  );
}

export default function Account() {
  return (
    <Page title="Your account">
      <Tabs
        label="Account"
        tabs={[
          ["/account", "Profile"],
          ["/account/projects", "Projects"],
          ["/account/ssh-keys", "SSH keys"],
          ["/account/tokens", "Tokens"],
        ]}
      />
      <Routes>
        <Route index element={<Profile />} />
        <Route path="projects" element={<Projects />} />
        <Route path="ssh-keys" element={<Keys />} />
        <Route path="tokens" element={<Tokens />} />
        <Route path="*" element={<NoPage />} />
      </Routes>
    </Page>
  );
}
