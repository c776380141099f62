import { Link } from "react-router";
import { download } from "../../api/client";
import type { Schemas } from "../../api/types";
import { exactMoney, money } from "../../format/amounts";
import { words } from "../../format/text";
import { span } from "../../format/time";
import { action, ActionButton } from "../../parts/actions";
import { DatesFilter, useDates } from "../../parts/filters";
import { Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Noted, Status, When } from "../../parts/values";

export function Usage() {
  const dates = useDates();
  return (
    <Section>
      <div className="row apart">
        <div className="row">
          <DatesFilter />
        </div>
        <div className="row">
          <ActionButton
            does={action({
              label: "Export CSV",
              run: () => download("billing/usage/csv", dates, "usage.csv"),
            })}
          />
          <ActionButton
            does={action({
              label: "Export FOCUS",
              run: () => download("billing/usage/focus", dates, "focus.csv"),
            })}
          />
        </div>
      </div>
      <List
        path="billing/usage"
        params={dates}
        columns={{
          What: ({ resource_type, resource_id, resource_name }) => (
            <Noted note={words(resource_type)}>
              {resource_type === "allocation" ? (
                <Link to={`/allocations/${resource_id}`}>{resource_name}</Link>
              ) : (
                resource_name
              )}
            </Noted>
          ),
          Size: ({ quantity, sku }) => `${quantity} × ${sku}`,
          From: ({ started_at }) => <When at={started_at} />,
          To: ({ ended_at }) => <When at={ended_at} otherwise="Running" />,
          ">Time": ({ seconds }) => span(Number(seconds)),
          ">Cost": ({ cost, currency }) => exactMoney(cost, currency),
        }}
        empty={["Nothing was used in this time"]}
      />
    </Section>
  );
}

type Entry = Schemas["LedgerEntry"];
export const ledgerColumns = {
  When: ({ created_at }: Entry) => <When at={created_at} />,
  Kind: ({ kind }: Entry) => words(kind),
  For: ({ description }: Entry) => description,
  ">Amount": ({ amount, currency }: Entry) => exactMoney(amount, currency),
};

export function Ledger() {
  return (
    <Section
      title="Ledger"
      about="Every movement of money. What runs is charged when it stops, and at each midnight UTC."
    >
      <List path="billing/ledger" params={{}} columns={ledgerColumns} empty={["No money has moved yet"]} />
    </Section>
  );
}

export function Statements() {
  const save = (month: string) =>
    action({
      label: "Download",
      run: () => download("billing/statements/{month}/html", { month }, `statement-${month}.html`),
    });
  return (
    <Section title="Statements" about="One for each month, ready to print.">
      <List
        path="billing/statements"
        params={{}}
        columns={{
          Month: ({ month }) => month,
          ">Opening balance": ({ opening_balance, currency }) => money(opening_balance, currency),
          ">Change": ({ total, currency }) => money(total, currency),
          ">Closing balance": ({ closing_balance, currency }) => money(closing_balance, currency),
        }}
        actions={({ month }) => [month, save(month)]}
        empty={["No statements yet", "The first comes when this month has ended."]}
      />
    </Section>
  );
}

type Payment = Schemas["Payment"];
export const paymentColumns = {
  When: ({ created_at }: Payment) => <When at={created_at} />,
  Status: ({ status, reason }: Payment) => (
    <Noted note={reason}>
      <Status of={status} />
    </Noted>
  ),
  ">Amount": ({ amount, currency }: Payment) => money(amount, currency),
  ">Refunded": ({ refunded, currency }: Payment) => money(refunded, currency),
  ">Disputed": ({ disputed, currency }: Payment) => money(disputed, currency),
};

export function Refunds({ path }: { path: "payments/refunds" | "admin/payments/refunds" }) {
  return (
    <Section title="Refunds">
      <List
        path={path}
        params={{}}
        columns={{
          When: ({ created_at }) => <When at={created_at} />,
          Status: ({ status, failure }) => (
            <Noted note={failure}>
              <Status of={status} />
            </Noted>
          ),
          Method: ({ method }) => words(method),
          Reason: ({ reason }) => reason,
          ">Amount": ({ amount, currency }) => money(amount, currency),
        }}
        empty={["No refunds"]}
      />
    </Section>
  );
}

export function Payments() {
  return (
    <>
      <Section title="Card payments">
        <List path="payments/sessions" params={{}} columns={paymentColumns} empty={["No card payments"]} />
      </Section>
      <Refunds path="payments/refunds" />
    </>
  );
}
