import { Checkbox, NativeSelect, TextInput } from "@mantine/core";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { money } from "../../format/amounts";
import { useManagesOrg, useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { AmountField, WholeField } from "../../parts/fields";
import type { Form } from "../../parts/form";
import { Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Meter, Noted, Status } from "../../parts/values";

type Budget = Schemas["Budget"];

const AT_THE_LIMIT: Record<string, string> = {
  warn: "Only warn",
  refuse: "Refuse new work",
  stop: "Stop running work too",
};

const covers = ({ member_name, project_name }: Budget) =>
  [member_name, project_name ?? "the whole org"].filter(Boolean).join(" in ");

function Limit({ of }: { of?: Budget }) {
  const actions = Object.entries(AT_THE_LIMIT).map(([value, label]) => ({ value, label }));
  return (
    <div className="pair">
      <AmountField defaultValue={of && Number(of.amount)} data-autofocus />
      <WholeField
        name="warn_percent"
        label="Warn at, in percent"
        max={100}
        defaultValue={of?.warn_percent ?? 80}
      />
      <NativeSelect name="action" label="At the limit" data={actions} defaultValue={of?.action ?? "refuse"} />
      {!of && (
        <NativeSelect
          name="period"
          label="Period"
          data={[
            { value: "month", label: "Each month" },
            { value: "total", label: "In all" },
          ]}
        />
      )}
    </div>
  );
}

const limitIn = (form: Form) => ({
  amount: form.text("amount"),
  warn_percent: form.number("warn_percent"),
  action: form.text<"warn" | "refuse" | "stop">("action"),
});

const create = (managesOrg: boolean) =>
  action({
    label: "New budget",
    title: "New budget",
    fields: (
      <>
        <Limit />
        <TextInput
          name="member"
          label="Only for"
          placeholder="Everyone"
          description="A username, or a service account's name."
        />
        {managesOrg && <Checkbox name="whole_org" label="Count all the org's projects, not just this one" />}
      </>
    ),
    run: (form) =>
      api.post(
        "budgets",
        {},
        {
          ...limitIn(form),
          period: form.text<"month" | "total">("period"),
          member: form.optional("member"),
          whole_org: form.checked("whole_org"),
        },
      ),
  });

const change = (of: Budget) =>
  action({
    label: "Change",
    title: `Budget for ${covers(of)}`,
    fields: <Limit of={of} />,
    run: (form) => api.patch("budgets/{id}", { id: of.id }, limitIn(form)),
  });

const remove = (of: Budget) =>
  action({
    label: "Delete",
    danger: true,
    title: `Delete the budget for ${covers(of)}?`,
    text: "It no longer warns, or limits spending.",
    run: () => api.delete("budgets/{id}", { id: of.id }),
  });

export function Budgets() {
  const manages = useWho().is("admin");
  const mayChange: Record<string, boolean> = { project: manages, org: useManagesOrg() };
  return (
    <Section
      title="Budgets"
      about="Limits on what a project, a person or the org may spend."
      actions={manages && <ActionButton does={create(!!mayChange.org)} />}
    >
      <List
        path="budgets"
        params={{}}
        columns={{
          For: (of) => <Noted note={of.set_by === "operator" && "Set by the operator"}>{covers(of)}</Noted>,
          Status: ({ status }) => <Status of={status} />,
          Spent: ({ spent, amount, currency, period, status }) => (
            <>
              {money(spent, currency)} of {money(amount, currency)}{" "}
              {period === "month" ? "this month" : "in all"}
              <Meter
                label="Spent"
                part={Number(spent)}
                whole={Number(amount)}
                color={{ warning: "yellow", exceeded: "red" }[status]}
              />
            </>
          ),
          "At the limit": (of) => AT_THE_LIMIT[of.action] ?? of.action,
        }}
        actions={(of) => [covers(of), ...(mayChange[of.set_by] ? [change(of), remove(of)] : [])]}
        empty={["No budgets", "Spending is limited only by the balance."]}
      />
    </Section>
  );
}
