import "./admin.css";
import { Link } from "react-router";
import { useAll, usePages } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { count } from "../../format/amounts";
import { clock, day, HOUR_MS, moment, period } from "../../format/time";
import { useNow } from "../../parts/clock";
import { ChoiceFilter, useFilter } from "../../parts/filters";
import { Page, Section } from "../../parts/layout";
import { Empty, Loaded } from "../../parts/states";
import { More } from "../../parts/tables";
import { Caveats, Legend } from "../../parts/values";
import { useNodeFilters } from "./nodeParts";

type Claim = Schemas["Claim"];
/** How far along the time axis a moment is, in percent. */
type Scale = (at: number) => number;

const TONES: Record<string, string> = { allocation: "info", reservation: "good", maintenance: "warn" };

/** Neighbouring slots make one bar. A claim on none, such as work without a GPU, has a lane of its own at the end. */
export function runs(units: string[], held: string[]): [first: number, length: number][] {
  const lanes = held
    .map((unit) => units.indexOf(unit))
    .filter((lane) => lane >= 0)
    .sort((one, other) => one - other);
  const found: [number, number][] = [];
  for (const lane of lanes) {
    const last = found.at(-1);
    if (last && last[0] + last[1] === lane) last[1] += 1;
    else found.push([lane, 1]);
  }
  return found.length ? found : [[units.length, 1]];
}

function Row({ node, claims, scale }: { node: Schemas["FleetNode"]; claims: Claim[]; scale: Scale }) {
  const units = node.slots.map(({ unit_id }) => unit_id);
  const lanes = Math.max(units.length + Number(claims.some(({ unit_ids }) => !unit_ids.length)), 1);
  // A booking lies under the work that runs on it.
  const bars = claims
    .toSorted((one, other) => other.kind.localeCompare(one.kind))
    .flatMap((claim) => {
      const [left, right] = [scale(Date.parse(claim.start)), claim.end ? scale(Date.parse(claim.end)) : 100];
      const when = claim.end ? period(claim.start, claim.end) : `from ${moment(claim.start)}`;
      const title = [claim.name, claim.project_name, count(claim.unit_ids.length, "slot"), when]
        .filter(Boolean)
        .join(", ");
      return runs(units, claim.unit_ids).map(([first, length]) => (
        <Link
          key={`${claim.id} ${first}`}
          to={claim.kind === "allocation" ? `/admin/allocations/${claim.resource_id}` : "/admin/bookings"}
          data-tone={TONES[claim.kind] ?? "plain"}
          title={title}
          aria-label={title}
          style={{
            left: `${left}%`,
            width: `${right - left}%`,
            top: `${(100 * first) / lanes}%`,
            height: `${(100 * length) / lanes}%`,
          }}
        >
          {length > 1 && claim.name}
        </Link>
      ));
    });
  return (
    <div className="lane">
      <div>
        <Link to={`/admin/nodes/${node.id}`}>{node.name}</Link> <Caveats of={node} />
      </div>
      <div className="track" style={{ height: Math.max(lanes * 8, 24) }}>
        {bars}
      </div>
    </div>
  );
}

export default function Timeline() {
  const { params, filters, none } = useNodeFilters();
  const hours = Math.min(Math.max(Number(useFilter("hours", "24")[0]) || 24, 1), 24 * 31);
  const now = useNow(30);
  const since = new Date(now - (hours * HOUR_MS) / 6).setMinutes(0, 0, 0);
  const scale: Scale = (at) => Math.min(Math.max((100 * (at - since)) / (hours * HOUR_MS), 0), 100);
  const nodes = usePages("admin/fleet", params);
  const claims = useAll("admin/claims", {
    since: new Date(since).toISOString(),
    until: new Date(since + hours * HOUR_MS).toISOString(),
  });
  const spans: [string, string][] = [
    ["6", "6 hours"],
    ["24", "A day"],
    ["144", "6 days"],
    ["720", "30 days"],
  ];
  return (
    <Page
      title="Timeline"
      about="Who holds which slots, and when."
      actions={
        <>
          {filters}
          <ChoiceFilter name="hours" label="Span" options={spans} otherwise="24" />
        </>
      }
    >
      <Section>
        <Legend
          entries={[
            ["info", "Allocation"],
            ["good", "Booking"],
            ["warn", "Maintenance"],
            ["bad", "Now"],
          ]}
        />
        <Loaded query={nodes}>
          {(rows) => (
            <Loaded query={claims}>
              {(all) =>
                rows.length ? (
                  <div className="timeline" style={{ ["--now" as string]: `${scale(now)}%` }}>
                    <div className="lane axis small quiet">
                      <span />
                      <div>
                        {[0, 1, 2, 3, 4, 5].map((sixth) => (
                          <span key={sixth}>
                            {(hours > 48 ? day : clock)(since + (sixth * hours * HOUR_MS) / 6)}
                          </span>
                        ))}
                      </div>
                    </div>
                    {rows.map((node) => (
                      <Row
                        key={node.id}
                        node={node}
                        claims={all.filter(({ node_id }) => node_id === node.id)}
                        scale={scale}
                      />
                    ))}
                  </div>
                ) : (
                  <Empty title={none} />
                )
              }
            </Loaded>
          )}
        </Loaded>
        <More of={nodes} />
      </Section>
    </Page>
  );
}
