import { NativeSelect } from "@mantine/core";
import { api } from "../../api/client";
import { exactMoney } from "../../format/amounts";
import { moment } from "../../format/time";
import { action, type Offered } from "../../parts/actions";
import { NameField, SpanField } from "../../parts/fields";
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

export function ofSlice({ id, name, shape, status, gpus, command }: Allocation): Offered[] {
  if (shape !== "gpu_slice" || status !== "active") return [];
  return [
    action({
      label: "Snapshot",
      title: `Take a snapshot of ${name}`,
      text: "Its root disk is copied while it runs. Anyone in the project can clone it.",
      fields: <NameField required={false} placeholder="Made up if empty" data-autofocus />,
      run: (form) => api.post("allocations/{id}/snapshots", { id }, { name: form.optional("name") }),
      done: (taken) =>
        `${taken.name} is being taken. It is listed under Volumes. Keep ${name} until it is ready.`,
    }),
    !command &&
      action({
        label: "Resize",
        danger: true,
        title: `Resize ${name}`,
        text: "It restarts with its root disk. Its processes end, and its scratch disks are erased.",
        fields: (
          <NativeSelect
            name="gpus"
            label="GPUs"
            data={[1, 2, 4, 8].filter((n) => n !== gpus).map(String)}
            data-autofocus
          />
        ),
        run: (form) => api.post("allocations/{id}/resize", { id }, { gpus: form.number("gpus") }),
      }),
  ];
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
          : of.shape !== "container"
            ? "Its processes end, its files are erased, and charging stops. Volumes and snapshots stay."
            : "Its processes end and charging stops. Its home folder can be downloaded for as long as the policy keeps it, which may be not at all. Volumes stay.",
      run: () => api.post("allocations/{id}/release", { id: of.id }),
      done: `${of.name} is being released.`,
    })
  );
}
