import { api } from "../../api/client";
import { exactMoney } from "../../format/amounts";
import { moment } from "../../format/time";
import { action, type Offered } from "../../parts/actions";
import { SpanField } from "../../parts/fields";
import { type Allocation, canRelease } from "./shared";

export function extend({
  id,
  name,
  status,
  ends_at,
  idle_ends_at,
  hourly_price,
  currency,
}: Allocation): Offered {
  if (status !== "active") return null;
  if (idle_ends_at) {
    return action({
      label: "Keep it",
      run: () => api.post("allocations/{id}/extend", { id }, {}),
      done: `${name} is kept.`,
    });
  }
  return (
    !!ends_at &&
    action({
      label: "Extend",
      title: `Extend ${name}`,
      text: `It ends at ${moment(ends_at)}, and costs ${exactMoney(hourly_price, currency)} an hour.`,
      fields: (
        <SpanField
          name="seconds"
          label="Add"
          hours={[0.5, 1, 2, 4, 8, 24]}
          defaultValue={3600}
          data-autofocus
        />
      ),
      run: (form) => api.post("allocations/{id}/extend", { id }, { seconds: form.number("seconds") }),
      done: (longer) => `${name} now ends at ${moment(longer.ends_at!)}.`,
    })
  );
}

export function release(of: Allocation): Offered {
  return (
    canRelease(of) &&
    action({
      label: "Release",
      danger: true,
      title: `Release ${of.name}?`,
      text:
        of.status === "requested"
          ? "It leaves the queue and loses its place."
          : "Its processes end and charging stops. Its home folder can be downloaded for as long as the policy keeps it, which may be not at all. Volumes stay.",
      run: () => api.post("allocations/{id}/release", { id: of.id }),
      done: `${of.name} is being released.`,
    })
  );
}
