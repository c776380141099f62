/** What the renter's and the operator's views of allocations have in common. */
import "./allocations.css";
import { Link } from "react-router";
import type { Schemas } from "../../api/types";
import { bytes, count, exactMoney, mebibytes, money } from "../../format/amounts";
import { commandLine, writePairs } from "../../format/text";
import { HOUR_MS, moment, span } from "../../format/time";
import { obstacles } from "../../format/waiting";
import { useNow } from "../../parts/clock";
import { ChoiceFilter, TextFilter, useFilter } from "../../parts/filters";
import { Facts, Figure, Section } from "../../parts/layout";
import { Notice } from "../../parts/states";
import { Caveats, Noted, Said, Status, When } from "../../parts/values";

export type Allocation = Schemas["Allocation"];
export interface Of {
  of: Allocation;
}

export const CURRENT = "requested,provisioning,active,releasing,release_failed";

export const canRelease = ({ status }: Allocation) =>
  ["requested", "provisioning", "active", "release_failed"].includes(status);
export const size = ({ gpus, sku }: Pick<Allocation, "gpus" | "sku">) => (gpus ? `${gpus} × ${sku}` : sku);

/** The ledger is written at intervals. In between, the cost follows the clock. */
export function costAt(of: Allocation, now: number): string | number {
  if (of.status !== "active" || !of.started_at || of.reservation_id || (of.attempts ?? 1) > 1) return of.cost;
  const end = Math.min(now, of.ends_at ? Date.parse(of.ends_at) : now);
  return Math.max(Number(of.cost), (Number(of.hourly_price) * (end - Date.parse(of.started_at))) / HOUR_MS);
}

function Cost({ of }: Of) {
  return money(costAt(of, useNow()), of.currency);
}

function Ran({ of }: Of) {
  const now = useNow();
  return of.started_at
    ? span(((of.ended_at ? Date.parse(of.ended_at) : now) - Date.parse(of.started_at)) / 1000)
    : "–";
}

function Left({ of }: Of) {
  const now = useNow();
  if (of.status !== "active") return "–";
  return of.ends_at ? span((Date.parse(of.ends_at) - now) / 1000) : "No limit";
}

export function waitsFor(of: Allocation): string {
  return obstacles(of.blocked_by) || (of.reason ?? "");
}

export function columns(base: string) {
  return {
    Name: (of: Allocation) => (
      <Noted
        note={base === "/allocations" ? of.created_by_name : `${of.created_by_name} in ${of.project_name}`}
      >
        <Link to={`${base}/${of.id}`}>{of.name}</Link>
      </Noted>
    ),
    Status: (of: Allocation) => (
      <Noted note={!!of.exit_code && `Exit code ${of.exit_code}`}>
        <Status of={of.degraded ? "degraded" : of.status} />
      </Noted>
    ),
    Size: (of: Allocation) => (
      <Noted note={of.node_name}>
        {size(of)} <Caveats of={of} />
      </Noted>
    ),
    Created: (of: Allocation) => <When at={of.created_at} />,
    ">Ran for": (of: Allocation) => <Ran of={of} />,
    ">Time left": (of: Allocation) => <Left of={of} />,
    ">Cost": (of: Allocation) => <Cost of={of} />,
  };
}

export function useFilters() {
  const [status] = useFilter("status", CURRENT);
  const [search] = useFilter("search");
  const states: [string, string][] = [
    [CURRENT, "Current"],
    ["active", "Active"],
    ["requested", "Waiting"],
    ["released", "Released"],
    ["failed,release_failed", "Failed"],
    ["", "All"],
  ];
  const filters = (
    <div className="row">
      <TextFilter label="Search by name" />
      <ChoiceFilter name="status" label="Status" options={states} otherwise={CURRENT} />
    </div>
  );
  return { params: { status, search }, filters, filtered: status !== CURRENT || !!search };
}

const STEPS = {
  requested: "Waiting",
  provisioning: "Starting",
  active: "Running",
  releasing: "Releasing",
  released: "Released",
};

const PHASES: Record<string, string> = {
  checks: "checking its node",
  vfio_bind: "taking its GPUs",
  image: "fetching its image",
  cloud_init: "writing its settings",
  disk: "making its disks",
  boot: "booting",
  readiness: "looking for its GPUs",
};

export function Progress({ of }: Of) {
  const at = Object.keys(STEPS).indexOf(of.status);
  const start = of.expected_start ? `It is expected to start at about ${moment(of.expected_start)}.` : "";
  return (
    <>
      {at >= 0 && of.status !== "released" && (
        <ol className="steps" aria-label="Progress">
          {Object.values(STEPS).map((name, place) => (
            <li key={name} data-reached={place <= at} aria-current={place === at ? "step" : undefined}>
              {name}
            </li>
          ))}
        </ol>
      )}
      {of.status === "requested" ? (
        <Notice tone="warn">
          <Noted note={waitsFor(of)}>Waiting costs nothing. {start}</Noted>
        </Notice>
      ) : (
        of.reason && (
          <Notice tone={of.status.endsWith("failed") ? "bad" : "info"}>
            <Said>{of.reason}</Said>
          </Notice>
        )
      )}
      {of.phase && (
        <Notice>
          <Noted
            note={`${of.pulled_bytes ? `${bytes(of.pulled_bytes)} so far. ` : ""}This time is not charged.`}
          >
            Its virtual machine is starting: {PHASES[of.phase] ?? of.phase}.
          </Noted>
        </Notice>
      )}
      {of.pulled_bytes != null && !of.phase && (
        <Notice>
          <Noted note={`${bytes(of.pulled_bytes)} so far. This time is not charged.`}>
            Its node is pulling <code>{of.image}</code>.
          </Noted>
        </Notice>
      )}
      {of.degraded && (
        <Notice tone="bad">It cannot use its GPUs: {of.degraded}. Release it and start another.</Notice>
      )}
      {of.idle_ends_at && of.status === "active" && (
        <Notice tone="warn">
          It is idle, and will be released at {moment(of.idle_ends_at)} unless it is used or extended.
        </Notice>
      )}
      <div className="figures">
        <Figure
          label={of.ended_at ? "Cost" : "Cost so far"}
          note={
            of.reservation_id
              ? "Paid through its booking"
              : `${exactMoney(of.hourly_price, of.currency)} an hour`
          }
        >
          <Cost of={of} />
        </Figure>
        <Figure
          label={of.status === "active" ? "Running for" : "Ran for"}
          note={of.started_at && `From ${moment(of.started_at)}`}
        >
          <Ran of={of} />
        </Figure>
        {of.status === "active" && (
          <Figure label="Time left" note={of.ends_at && `Until ${moment(of.ends_at)}`}>
            <Left of={of} />
          </Figure>
        )}
        <Figure label="Size" note={`${count(of.cpu_millis / 1000, "CPU")} · ${mebibytes(of.memory_mib)} RAM`}>
          {of.gpus ? count(of.gpus, "GPU") : "No GPU"}
        </Figure>
      </div>
    </>
  );
}

export function Details({ of }: Of) {
  return (
    <Section title="Details">
      <Facts
        facts={{
          SKU: of.sku,
          Node: of.node_name,
          Image: (of.image ?? of.vm_image) && <code>{of.image ?? of.vm_image}</code>,
          Disk: !!of.disk_mib && mebibytes(of.disk_mib),
          Digest: of.image_digest && <code>{of.image_digest}</code>,
          Command: of.command && <code>{commandLine(of.command)}</code>,
          "Exit code": of.exit_code,
          Volumes: writePairs(of.volumes ?? {}, ", "),
          Labels: writePairs(of.labels ?? {}, ", "),
          Preemptible: of.preemptible && "Yes",
          "Created by": `${of.created_by_name} in ${of.project_name}`,
          Created: <When at={of.created_at} />,
          Ended: of.ended_at && <When at={of.ended_at} />,
          GPUs: of.gpu_ids.length > 0 && <code>{of.gpu_ids.join(" ")}</code>,
          Id: <code>{of.id}</code>,
        }}
      />
    </Section>
  );
}
