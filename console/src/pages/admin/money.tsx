/** The operator's changes to an org's money. */
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { money } from "../../format/amounts";
import { action } from "../../parts/actions";
import { AmountField, DateField, ReasonField } from "../../parts/fields";
import type { Form } from "../../parts/form";

const fields = (
  <>
    <AmountField data-autofocus />
    <ReasonField description="The org sees it in its ledger." />
  </>
);
const body = (form: Form) => ({ amount: form.text("amount"), reason: form.text("reason") });

export const credit = (id: string, name: string) =>
  action({
    label: "Add credit",
    title: `Add credit to ${name}`,
    fields,
    run: (form) => api.post("admin/orgs/{id}/balance", { id }, body(form)),
    done: ({ amount, currency }) => `${name} got ${money(amount, currency)}.`,
  });

export const grant = (id: string, name: string) =>
  action({
    label: "Give a grant",
    title: `Give ${name} a grant`,
    text: "It is spent before other money, and what is left of it can expire.",
    fields: (
      <>
        {fields}
        <DateField name="expires" type="datetime-local" label="Expires" />
      </>
    ),
    run: (form) =>
      api.post("admin/orgs/{id}/grants", { id }, { ...body(form), expires_at: form.instant("expires") }),
    done: ({ amount, currency }) => `${name} got ${money(amount, currency)}.`,
  });

export const refund = (id: string, name: string, payment_id?: string) =>
  action({
    label: "Refund",
    danger: true,
    title: `Refund ${name}?`,
    text: "Only unspent card payments can be refunded. Within the refund window, the money leaves their balance and goes to the card. After it, it stays in the balance as a grant.",
    fields,
    run: (form) => api.post("admin/orgs/{id}/refunds", { id }, { ...body(form), payment_id }),
    done: ({ items }) =>
      `Refunded: ${items.map(({ amount, currency, method }) => `${money(amount, currency)} as ${method.replaceAll("_", " ")}`).join(", ")}.`,
  });

export const correct = ({ id, org_id, amount, currency }: Schemas["LedgerEntry"]) =>
  action({
    label: "Take back",
    danger: true,
    title: "Take back credit?",
    text: `Up to ${money(amount, currency)} leaves the org's balance, in a new entry that names this one.`,
    fields,
    run: (form) => api.post("admin/orgs/{id}/corrections", { id: org_id }, { ...body(form), entry_id: id }),
  });

export const changeTerms = ({ org_id: id, credit_limit, discount_percent }: Schemas["BillingTerms"]) =>
  action({
    label: "Change terms",
    title: "Billing terms",
    fields: (
      <>
        <AmountField
          name="limit"
          label="Credit limit"
          defaultValue={Number(credit_limit)}
          description="How far below zero the balance may go. 0 means prepaid."
          data-autofocus
        />
        <AmountField
          name="discount"
          label="Discount in percent"
          max={100}
          defaultValue={Number(discount_percent)}
        />
      </>
    ),
    run: (form) =>
      api.patch(
        "admin/orgs/{id}/terms",
        { id },
        { credit_limit: form.text("limit"), discount_percent: form.text("discount") },
      ),
    done: "Saved.",
  });
