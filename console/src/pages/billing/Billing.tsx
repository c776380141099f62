import { Button } from "@mantine/core";
import { Route, Routes } from "react-router";
import { api } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { funds, money } from "../../format/amounts";
import { useManagesOrg, useProject, useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { AmountField } from "../../parts/fields";
import { Page, Tabs } from "../../parts/layout";
import { credit } from "../admin/money";
import { NoPage } from "../Pages";
import { Budgets } from "./Budgets";
import { Ledger, Payments, Statements, Usage } from "./Records";
import { Summary } from "./Summary";

function topUp({ minimum_deposit, maximum_deposit, currency }: Schemas["PaymentMethods"]) {
  const range = `From ${funds(minimum_deposit, currency)} to ${funds(maximum_deposit, currency)}.`;
  return action({
    label: "Add funds",
    title: "Add funds",
    fields: (
      <AmountField
        label={`Amount in ${currency}`}
        min={minimum_deposit}
        max={maximum_deposit}
        description={range}
        data-autofocus
      />
    ),
    run: (form) => api.post("payments/checkout-session", {}, { amount: form.text("amount") }),
    show: ({ url, amount }) => (
      <>
        <p>You pay on Stripe's page, in a new tab. The balance here changes when the payment arrives.</p>
        <Button component="a" href={url ?? undefined} target="_blank" rel="noreferrer">
          Pay {money(amount, currency)} by card
        </Button>
      </>
    ),
  });
}

function TopUp() {
  const methods = useGet("payments/methods", {}).data;
  const { project, operator } = useWho();
  const pays = useManagesOrg();
  if (!methods) return null;
  if (methods.card && pays) return <ActionButton does={topUp(methods)} variant="filled" />;
  const whom = methods.card ? "an admin of the org" : "this cloud's operator";
  if (!operator) return <span className="quiet">To add funds, ask {whom}.</span>;
  return <ActionButton does={credit(project!.org_id, project!.org_name)} variant="filled" />;
}

const TABS: [string, string][] = [
  ["/billing", "Summary"],
  ["/billing/usage", "Usage"],
  ["/billing/budgets", "Budgets"],
  ["/billing/ledger", "Ledger"],
  ["/billing/statements", "Statements"],
  ["/billing/payments", "Payments"],
];

export default function Billing() {
  const { org_name } = useProject();
  return (
    <Page title="Billing" about={`All projects of ${org_name} spend from one balance.`} actions={<TopUp />}>
      <Tabs label="Billing" tabs={TABS} />
      <Routes>
        <Route index element={<Summary />} />
        <Route path="usage" element={<Usage />} />
        <Route path="budgets" element={<Budgets />} />
        <Route path="ledger" element={<Ledger />} />
        <Route path="statements" element={<Statements />} />
        <Route path="payments" element={<Payments />} />
        <Route path="*" element={<NoPage />} />
      </Routes>
    </Page>
  );
}
