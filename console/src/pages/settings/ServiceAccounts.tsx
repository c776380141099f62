import { Link } from "react-router";
import { api } from "../../api/client";
import { useAll } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { words } from "../../format/text";
import { useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { NameField } from "../../parts/fields";
import { useFilter } from "../../parts/filters";
import { Section } from "../../parts/layout";
import { Loaded } from "../../parts/states";
import { List, Table } from "../../parts/tables";
import { When } from "../../parts/values";
import { RoleField } from "./Members";
import { Lifetime, type Scope, Scopes, showToken, tokenActions, tokenColumns } from "./tokens";

type Account = Schemas["ServiceAccount"];

const create = action({
  label: "New service account",
  title: "New service account",
  fields: (
    <>
      <NameField data-autofocus />
      <RoleField roles={["viewer", "member", "admin"]} />
    </>
  ),
  run: (form) =>
    api.post("service-accounts", {}, { name: form.text("name"), role: form.text<"member">("role") }),
});

const newToken = ({ id, name }: Account) =>
  action({
    label: "New token",
    title: `New token for ${name}`,
    fields: (
      <>
        <NameField data-autofocus />
        <Lifetime />
        <strong>What it may do</strong>
        <Scopes />
      </>
    ),
    run: (form) =>
      api.post(
        "service-accounts/{id}/tokens",
        { id },
        {
          name: form.text("name"),
          expires_in: form.number("expires_in"),
          scopes: form.chosen<Scope>("scopes"),
        },
      ),
    show: showToken,
  });

const remove = ({ id, name }: Account) =>
  action({
    label: "Delete",
    danger: true,
    title: `Delete ${name}?`,
    text: "All its tokens stop working at once.",
    run: () => api.delete("service-accounts/{id}", { id }),
  });

function Tokens({ of }: { of: Account }) {
  const actions = (token: Schemas["Token"]) => {
    const ids = { id: of.id, token_id: token.id };
    return tokenActions(
      token,
      () => api.post("service-accounts/{id}/tokens/{token_id}/rotate", ids, {}),
      () => api.delete("service-accounts/{id}/tokens/{token_id}", ids),
    );
  };
  return (
    <Section title={`Tokens of ${of.name}`} actions={<ActionButton does={newToken(of)} />}>
      <List
        path="service-accounts/{id}/tokens"
        params={{ id: of.id }}
        columns={tokenColumns}
        actions={(token) => [token.name, ...actions(token)]}
        empty={["No tokens"]}
      />
    </Section>
  );
}

export function ServiceAccounts() {
  const manages = useWho().is("admin");
  const accounts = useAll("service-accounts", {});
  const [shown] = useFilter("account");
  const chosen = accounts.data?.find(({ id }) => id === shown) ?? accounts.data?.[0];
  return (
    <>
      <Section
        title="Service accounts"
        about="For CI and other programs that should not act as a person."
        actions={manages && <ActionButton does={create} />}
      >
        <Loaded query={accounts}>
          {(rows) => (
            <Table
              rows={rows}
              columns={{
                Name: ({ id, name }) => <Link to={`?account=${id}`}>{name}</Link>,
                Role: ({ role }) => words(role),
                Created: ({ created_at }) => <When at={created_at} />,
              }}
              actions={(each) => [each.name, manages && newToken(each), manages && remove(each)]}
              empty={["No service accounts"]}
            />
          )}
        </Loaded>
      </Section>
      {chosen && manages && <Tokens of={chosen} />}
    </>
  );
}
