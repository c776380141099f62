import { PasswordInput, TextInput } from "@mantine/core";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { When } from "../../parts/values";

const hostIn = (typed: string) => typed.replace(/^https?:\/\/|(\/v[12])?\/?$/gi, "");

const logIn = (known?: Schemas["Registry"]) =>
  action({
    label: known ? "Replace" : "New login",
    title: known ? `Replace the login for ${known.host}` : "New registry login",
    fields: (
      <>
        {!known && (
          <TextInput
            name="host"
            label="Registry"
            required
            placeholder="ghcr.io"
            description="This replaces any login that it has."
            data-autofocus
          />
        )}
        <TextInput
          name="username"
          label="Username"
          required
          defaultValue={known?.username}
          autoComplete="off"
        />
        <PasswordInput
          name="password"
          label="Password or token"
          required
          autoComplete="new-password"
          description="One that can only pull is enough. The console cannot show it again."
        />
      </>
    ),
    run: (form) =>
      api.put(
        "registries/{host}",
        { host: known?.host ?? hostIn(form.text("host")) },
        { username: form.text("username"), password: form.raw("password") },
      ),
    done: "Saved.",
  });

const logOut = (host: string) =>
  action({
    label: "Delete",
    danger: true,
    title: `Delete the login for ${host}?`,
    text: "New work cannot use its private images.",
    run: () => api.delete("registries/{host}", { host }),
  });

export function Registries() {
  const writes = useWho().is("admin");
  return (
    <Section
      title="Registry logins"
      about="This project's private images are pulled with them."
      actions={writes && <ActionButton does={logIn()} />}
    >
      <List
        path="registries"
        params={{}}
        columns={{
          Registry: ({ host }) => <code>{host}</code>,
          Username: ({ username }) => username,
          Changed: ({ updated_at }) => <When at={updated_at} />,
        }}
        actions={(of) => [of.host, writes && logIn(of), writes && logOut(of.host)]}
        empty={["No logins"]}
      />
    </Section>
  );
}
