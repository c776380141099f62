import { NativeSelect, TextInput } from "@mantine/core";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { words } from "../../format/text";
import { atLeast, type Role, ROLES, useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { choices } from "../../parts/fields";
import { Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Noted, ShownOnce, When } from "../../parts/values";

type Member = Schemas["Member"];

export function RoleField({ value = "member", roles = ROLES }: { value?: string; roles?: readonly Role[] }) {
  const description =
    "Viewers look. Members launch and spend. Admins also manage people and everyone's work.";
  return (
    <NativeSelect
      name="role"
      label="Role"
      data={choices(roles)}
      defaultValue={value}
      description={description}
    />
  );
}

interface Props {
  of: "projects" | "orgs" | "admin/orgs";
  id: string;
  /** The reader's own. Nobody gives or takes a higher one. */
  role?: string | null;
}

const upTo = (role: Props["role"]) => ROLES.filter((each) => atLeast(role, each));

export function Members({ of, id, role: mine }: Props) {
  const me = useWho().user.id;
  const manages = atLeast(mine, "admin");
  const path = `${of}/{id}/members/{user}` as const;
  const add = action({
    label: "Add a member",
    title: "Add a member",
    fields: (
      <>
        <TextInput name="user" label="Username" required autoComplete="off" data-autofocus />
        <RoleField />
      </>
    ),
    run: (form) => api.put(path, { id, user: form.text("user") }, { role: form.text<Role>("role") }),
  });
  const change = ({ user_id: user, username, role }: Member) =>
    action({
      label: "Change role",
      title: `${username}'s role`,
      fields: <RoleField value={role} roles={upTo(mine)} />,
      run: (form) => api.put(path, { id, user }, { role: form.text<Role>("role") }),
    });
  const remove = ({ user_id: user, username }: Member) =>
    action({
      label: user === me ? "Leave" : "Remove",
      danger: true,
      title: user === me ? `Leave this ${of === "projects" ? "project" : "org"}?` : `Remove ${username}?`,
      text: `${user === me ? "You lose" : "They lose"} the access that this role gave, at once.`,
      run: () => api.delete(path, { id, user }),
    });
  const own = (member: Member) => (of === "projects") === !!member.project_id;
  return (
    <Section
      title={of === "projects" ? "Members" : "Members of the org"}
      about={
        of === "projects"
          ? "Besides these, the org's members have their role here too."
          : "Their roles hold in all its projects."
      }
      actions={manages && of === "admin/orgs" && <ActionButton does={add} />}
    >
      <List
        path={`${of}/{id}/members`}
        params={{ id }}
        columns={{
          Username: ({ username }) => username,
          Role: (member) => (
            <Noted
              note={member.from_groups ? "From single sign-on groups" : !own(member) && "Only in a project"}
            >
              {words(member.role)}
            </Noted>
          ),
        }}
        actions={(member) => {
          const mayChange = manages && atLeast(mine, member.role as Role);
          return [
            member.username,
            mayChange && own(member) && change(member),
            (mayChange || member.user_id === me) && remove(member),
          ];
        }}
        empty={["No members of its own"]}
      />
    </Section>
  );
}

export function Invitations({ of, id, role: mine }: Props & { of: "projects" | "orgs" }) {
  const invite = action({
    label: "Invite by link",
    title: "Invite by link",
    fields: (
      <>
        <TextInput name="note" label="Whom it is for" autoComplete="off" data-autofocus />
        <RoleField roles={upTo(mine)} />
      </>
    ),
    run: (form) =>
      api.post(`${of}/{id}/invitations`, { id }, { note: form.text("note"), role: form.text<Role>("role") }),
    show: ({ token }) => (
      <ShownOnce label="The invitation" text={`${location.origin}/invite#token=${token}`}>
        It works once, within a week, for someone who can sign in.
      </ShownOnce>
    ),
  });
  const withdraw = (invitation_id: string) =>
    action({
      label: "Withdraw",
      danger: true,
      title: "Withdraw this invitation?",
      text: "Its link stops working.",
      run: () => api.delete(`${of}/{id}/invitations/{invitation_id}`, { id, invitation_id }),
    });
  return (
    <Section title="Invitations" actions={<ActionButton does={invite} />}>
      <List
        path={`${of}/{id}/invitations`}
        params={{ id }}
        columns={{
          For: ({ note }) => note || "–",
          Role: ({ role }) => words(role),
          Expires: ({ expires_at }) => <When at={expires_at} />,
        }}
        actions={(each) => [each.note || "invitation", withdraw(each.id)]}
        empty={["No open invitations"]}
      />
    </Section>
  );
}
