/** A node's GPUs: how they stand, what they measure, and what they take into slices. */
import { NativeSelect } from "@mantine/core";
import { useState } from "react";
import { api } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { mebibytes, number } from "../../format/amounts";
import { clock, HOUR_MS, moment } from "../../format/time";
import { useWho } from "../../frame/who";
import { action, type Offered } from "../../parts/actions";
import { Chart } from "../../parts/Chart";
import { ReasonField } from "../../parts/fields";
import { Section } from "../../parts/layout";
import { Empty, Loaded } from "../../parts/states";
import { Table } from "../../parts/tables";
import { Noted, Status } from "../../parts/values";

interface Of {
  of: Schemas["NodeDetail"];
}
type Sample = Schemas["GpuMeasurement"];

const NEXT: Record<string, string> = {
  reset: "A reset and a check, once it is idle",
  check: "A check, once it is idle",
  checking: "The end of its check",
  restart_host: "A restart of the node",
  operator: "You",
};

function remedies(
  id: string,
  { gpu_id, standing, next_step }: Schemas["NodeGpu"],
  operator: boolean,
): Offered[] {
  return [
    next_step !== "checking" &&
      action({
        label: "Check",
        title: `Check ${gpu_id}?`,
        text: "It is off sale from now. Once idle it is reset and loaded, and it returns if it passes.",
        run: () => api.post("admin/nodes/{id}/gpus/{gpu_id}/check", { id, gpu_id }, {}),
      }),
    operator &&
      standing !== "in_service" &&
      action({
        label: "Clear",
        title: `Sell ${gpu_id} without a check?`,
        fields: <ReasonField data-autofocus />,
        run: (form) =>
          api.post("admin/nodes/{id}/gpus/{gpu_id}/clear", { id, gpu_id }, { reason: form.text("reason") }),
      }),
  ];
}

export function Standings({ of }: Of) {
  const { operator } = useWho();
  return (
    <Section title="Health">
      <Table
        rows={of.gpus ?? []}
        columns={{
          GPU: ({ gpu_id }) => gpu_id,
          Standing: ({ standing = "", faults = [], check_error }) => (
            <Noted note={[...faults, check_error].join(" ").trim()}>
              <Status of={standing} />
            </Noted>
          ),
          "Waits for": ({ next_step }) => (next_step ? (NEXT[next_step] ?? next_step) : "–"),
        }}
        actions={(gpu) => [gpu.gpu_id, ...remedies(of.id, gpu, operator)]}
        empty={["It has no GPUs"]}
      />
    </Section>
  );
}

const whole = (unit: string) => (value: number) => `${number(value, 0)}${unit}`;
const FIGURES: [string, (sample: Sample) => number | null, (value: number) => string, number?][] = [
  ["Load", (sample) => sample.utilization_percent, whole("%"), 100],
  ["Memory", (sample) => sample.memory_used_mib, mebibytes],
  ["Temperature", (sample) => sample.temperature_celsius, whole(" °C"), 100],
  ["Power", (sample) => sample.power_watts, whole(" W")],
  ["Corrected ECC errors", (sample) => sample.ecc_corrected, whole(""), 2],
  ["Uncorrectable ECC errors", (sample) => sample.ecc_uncorrected, whole(""), 2],
];
const SPANS = [
  { value: "1", label: "The last hour" },
  { value: "24", label: "The last day" },
  { value: "168", label: "The last week" },
  { value: "2160", label: "The last 90 days" },
];

/** With a gap wherever the node said nothing. */
function evenly(samples: Sample[], step: number): [string, Sample | undefined][] {
  const byTime = new Map(samples.map((sample) => [Date.parse(sample.at), sample]));
  const [first = 0, last = 0] = [Math.min(...byTime.keys()), Math.max(...byTime.keys())];
  const label = last - first > 12 * HOUR_MS ? moment : clock;
  return Array.from({ length: (last - first) / step / 1000 + 1 }, (_, place) => {
    const at = first + place * step * 1000;
    return [label(new Date(at).toISOString()), byTime.get(at)];
  });
}

export function Readings({ of }: Of) {
  const [since, setSince] = useState<string>();
  const [chosen, choose] = useState<string>();
  const query = useGet("admin/nodes/{id}/metrics", { id: of.id, since }, { every: 60 });
  const gpus = query.data?.gpus ?? [];
  const gpu = gpus.find(({ gpu_id }) => gpu_id === chosen) ?? gpus[0];
  const controls = (
    <>
      {gpus.length > 1 && (
        <NativeSelect
          aria-label="GPU"
          data={gpus.map(({ gpu_id }) => gpu_id)}
          value={gpu?.gpu_id}
          onChange={({ target }) => choose(target.value)}
        />
      )}
      <NativeSelect
        aria-label="Time"
        data={SPANS}
        onChange={({ target }) =>
          setSince(new Date(Date.now() - Number(target.value) * HOUR_MS).toISOString())
        }
      />
    </>
  );
  return (
    <Section title="Readings" actions={controls}>
      <Loaded query={query}>
        {({ step }) => {
          if (!gpu) return <Empty title="Nothing was measured in this time" />;
          const samples = evenly(gpu.samples, step);
          return (
            <div className="columns">
              {FIGURES.filter(([, read]) => gpu.samples.some((each) => read(each) !== null)).map(
                ([label, read, format, limit]) => (
                  <Chart
                    key={label}
                    label={label}
                    points={samples.map(([label, sample]) => ({
                      label,
                      value: sample ? read(sample) : null,
                    }))}
                    format={format}
                    limit={limit}
                  />
                ),
              )}
            </div>
          );
        }}
      </Loaded>
    </Section>
  );
}

function approval(id: string, slot: Schemas["SliceSlot"], spares: Schemas["SpareDevice"][]): Offered[] {
  const { gpu_id } = slot;
  const choices = (kind: string, own: string | null) => [
    { value: "", label: "None" },
    ...new Set(
      [
        own ?? [],
        spares.filter((each) => each.kind === kind && !each.blockers.length).map(({ id }) => id),
      ].flat(),
    ),
  ];
  return [
    action({
      label: slot.status === "approved" ? "Change" : "Approve",
      danger: true,
      title: `Sell ${gpu_id} for slices?`,
      text: "A disk that goes with it is erased before and after each slice.",
      fields: (
        <>
          <NativeSelect
            name="disk"
            label="Disk"
            data={choices("disk", slot.disk)}
            defaultValue={slot.disk ?? ""}
          />
          <NativeSelect
            name="fabric"
            label="Fabric function"
            data={choices("fabric_function", slot.fabric_function)}
            defaultValue={slot.fabric_function ?? ""}
          />
        </>
      ),
      run: (form) =>
        api.put(
          "admin/nodes/{id}/slice-slots/{gpu_id}",
          { id, gpu_id },
          { disk: form.optional("disk"), fabric_function: form.optional("fabric") },
        ),
    }),
    slot.status === "approved" &&
      action({
        label: "Withdraw",
        run: () => api.delete("admin/nodes/{id}/slice-slots/{gpu_id}", { id, gpu_id }),
      }),
  ];
}

export function SliceSlots({ of }: Of) {
  const { operator } = useWho();
  const query = useGet("admin/nodes/{id}/slice-slots", { id: of.id });
  return (
    <Section
      title="Slices"
      about={of.no_shapes?.gpu_slice ?? "Only an approved GPU goes into a virtual machine."}
    >
      <Loaded query={query}>
        {({ slots, spares }) => (
          <Table
            rows={slots}
            columns={{
              GPU: ({ gpu_id, functions }) => <Noted note={functions.join(", ")}>{gpu_id}</Noted>,
              Status: ({ status, blockers }) => (
                <Noted note={blockers.join(" ")}>
                  <Status of={blockers.length ? "blocked" : status} />
                </Noted>
              ),
              Disk: ({ disk, disk_mib }) => (
                <Noted note={!!disk_mib && mebibytes(disk_mib)}>{disk ?? "–"}</Noted>
              ),
              Fabric: ({ fabric_function }) => fabric_function ?? "–",
            }}
            actions={operator ? (slot) => [slot.gpu_id, ...approval(of.id, slot, spares)] : undefined}
            empty={["It has no GPUs"]}
          />
        )}
      </Loaded>
    </Section>
  );
}
