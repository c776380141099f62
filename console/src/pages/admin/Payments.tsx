import { Link } from "react-router";
import { download } from "../../api/client";
import type { Schemas } from "../../api/types";
import { money } from "../../format/amounts";
import { words } from "../../format/text";
import { action, ActionButton } from "../../parts/actions";
import { ChoiceFilter, useFilter } from "../../parts/filters";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { paymentColumns, Refunds } from "../billing/Records";
import { refund } from "./money";

const STATES = ["initiated", "processing", "credited", "failed", "expired", "failed_reconcile"];
const amount = (field: keyof Schemas["Revenue"]) => (month: Schemas["Revenue"]) =>
  money(month[field], month.currency);
const exportUsage = action({
  label: "Export usage by org",
  run: () => download("admin/billing/report/csv", { group_by: "month,org" }, "usage-by-org.csv"),
});

export default function Payments() {
  const [status] = useFilter("status");
  return (
    <Page title="Payments">
      <Section
        title="Revenue"
        about="As in the ledger. What runs is added when it stops, and at each midnight UTC."
        actions={<ActionButton does={exportUsage} />}
      >
        <List
          path="admin/billing/revenue"
          params={{}}
          columns={{
            Month: ({ month }) => month,
            ">Usage": amount("usage"),
            ">Card payments": amount("card_payments"),
            ">Card refunds": amount("card_refunds"),
            ">Disputes": amount("disputes"),
            ">Credit given": amount("operator_credit"),
            ">Grants": amount("grants"),
          }}
          empty={["No money has moved yet"]}
        />
      </Section>
      <Section
        title="Card payments"
        actions={
          <ChoiceFilter
            name="status"
            label="Status"
            options={[["", "Any status"], ...STATES.map((each): [string, string] => [each, words(each)])]}
          />
        }
      >
        <List
          path="admin/payments/sessions"
          params={{ status }}
          columns={{
            Org: ({ org_id, org_name }) => <Link to={`/admin/orgs/${org_id}`}>{org_name}</Link>,
            ...paymentColumns,
          }}
          actions={({ id, org_id, org_name, status }) => [
            org_name,
            status === "credited" && refund(org_id, org_name, id),
          ]}
          empty={["No card payments"]}
        />
      </Section>
      <Refunds path="admin/payments/refunds" />
    </Page>
  );
}
