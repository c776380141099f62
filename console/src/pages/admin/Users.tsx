import { NativeSelect, TextInput } from "@mantine/core";
import { Link } from "react-router";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { words } from "../../format/text";
import { useWho } from "../../frame/who";
import { action, ActionButton, type Offered } from "../../parts/actions";
import { choices, PasswordField } from "../../parts/fields";
import { TextFilter, useFilter } from "../../parts/filters";
import type { Form } from "../../parts/form";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Status, When } from "../../parts/values";
import { credit, refund } from "./money";

type User = Schemas["User"];

function Profile({ of }: { of?: User }) {
  return (
    <>
      <TextInput name="email" type="email" label="Email" defaultValue={of?.email ?? ""} />
      <NativeSelect
        name="role"
        label="Role"
        data={choices(["user", "ops", "admin"])}
        defaultValue={of?.role}
        description="Ops run the fleet. Admins also manage money and people."
      />
    </>
  );
}

const profileIn = (form: Form) => ({ email: form.text("email"), role: form.text<"user">("role") });

const create = action({
  label: "New user",
  title: "New user",
  fields: (
    <>
      <TextInput name="username" label="Username" required autoComplete="off" data-autofocus />
      <PasswordField />
      <Profile />
    </>
  ),
  run: (form) =>
    api.post(
      "admin/users",
      {},
      { ...profileIn(form), username: form.text("username"), password: form.raw("password") },
    ),
  done: ({ username }) => `${username} can sign in.`,
});

function actions(of: User): [string, ...Offered[]] {
  const { id, username, personal_org_id: org, disabled } = of;
  const toggle = () => api.patch("admin/users/{id}", { id }, { disabled: !disabled });
  return [
    username,
    !!org && credit(org, username),
    !!org && refund(org, username),
    action({
      label: "Change",
      title: `Change ${username}`,
      fields: <Profile of={of} />,
      run: (form) => api.patch("admin/users/{id}", { id }, profileIn(form)),
    }),
    action({
      label: "Set password",
      title: `Set ${username}'s password`,
      fields: <PasswordField data-autofocus />,
      run: (form) => api.post("admin/users/{id}/password", { id }, { password: form.raw("password") }),
      done: "The password is set.",
    }),
    action(
      disabled
        ? { label: "Enable", run: toggle }
        : {
            label: "Disable",
            danger: true,
            title: `Disable ${username}?`,
            text: "They are signed out, and their tokens and terminals stop working.",
            run: toggle,
          },
    ),
  ];
}

export default function Users() {
  const { operator } = useWho();
  const [search] = useFilter("search");
  return (
    <Page
      title="Users"
      actions={
        <>
          <TextFilter label="Search users" />
          {operator && <ActionButton does={create} variant="filled" />}
        </>
      }
    >
      <Section>
        <List
          path="admin/users"
          params={{ search }}
          columns={{
            Username: ({ username, personal_org_id }) =>
              personal_org_id ? <Link to={`/admin/orgs/${personal_org_id}`}>{username}</Link> : username,
            Email: ({ email }) => email ?? "–",
            Role: ({ role }) => words(role),
            Status: ({ disabled }) => <Status of={disabled ? "disabled" : "enabled"} />,
            Joined: ({ created_at }) => <When at={created_at} />,
          }}
          actions={operator ? actions : undefined}
          empty={["No user matches"]}
        />
      </Section>
    </Page>
  );
}
