import { useAll, useGet } from "../../api/queries";
import { funds, money, number } from "../../format/amounts";
import { words } from "../../format/text";
import { HOUR_MS, span } from "../../format/time";
import { Chart } from "../../parts/Chart";
import { useNow } from "../../parts/clock";
import { ChoiceFilter, useFilter } from "../../parts/filters";
import { Figure, Section } from "../../parts/layout";
import { Empty, Loaded } from "../../parts/states";
import { List, Table } from "../../parts/tables";
import { When } from "../../parts/values";

const DAY_MS = 24 * HOUR_MS;
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

function Figures() {
  const now = useNow(10);
  const lasts = (until: string) =>
    Date.parse(until) - now > 365 * DAY_MS ? "Over a year" : span((Date.parse(until) - now) / 1000);
  const balance = useGet("billing/balance", {}, { every: 10 });
  const forecast = useGet("billing/forecast", {}, { every: 10 });
  const terms = useGet("billing/terms", {}).data;
  const limit =
    terms &&
    Number(terms.credit_limit) > 0 &&
    `With a credit limit of ${funds(terms.credit_limit, terms.currency)}`;
  return (
    <Loaded query={balance}>
      {({ available, held, currency }) => (
        <Loaded query={forecast}>
          {({ hourly_cost, runs_out_at, average_daily_cost, runs_out_at_average }) => (
            <div className="figures">
              <Figure label="Available" note={limit}>
                {funds(available, currency)}
              </Figure>
              <Figure label="Held" note="For bookings">
                {money(held, currency)}
              </Figure>
              <Figure
                label="Spending now"
                note={`An hour. Lately ${money(average_daily_cost, currency)} a day.`}
              >
                {money(hourly_cost, currency)}
              </Figure>
              <Figure
                label="It lasts for"
                note={
                  <>
                    If what runs now ends at its time limit.{" "}
                    {runs_out_at_average &&
                      `At your usual rate: ${lasts(runs_out_at_average).toLowerCase()}.`}
                  </>
                }
              >
                {runs_out_at ? lasts(runs_out_at) : "No end in sight"}
              </Figure>
            </div>
          )}
        </Loaded>
      )}
    </Loaded>
  );
}

function Spending() {
  const days = Math.min(Number(useFilter("days", "30")[0]) || 30, 366);
  const [by] = useFilter("by", "sku");
  const first = (Math.floor(useNow(60) / DAY_MS) - days + 1) * DAY_MS;
  const since = new Date(first).toISOString();
  const daily = useAll("billing/report", { group_by: "day", since });
  const shares = useAll("billing/report", { group_by: by, since });
  const filters = (
    <>
      <ChoiceFilter
        name="days"
        label="Period"
        otherwise="30"
        options={["7", "30", "90"].map((each) => [each, `Last ${each} days`])}
      />
      <ChoiceFilter
        name="by"
        label="Break down"
        otherwise="sku"
        options={[
          ["sku", "By SKU"],
          ["user", "By person"],
          ["type", "By kind"],
        ]}
      />
    </>
  );
  return (
    <Section title="This project's spending" actions={filters}>
      <Loaded query={daily}>
        {(rows) => {
          if (!rows[0]) return <Empty title="Nothing was spent in this time" />;
          const { currency } = rows[0];
          const costs = new Map(rows.map(({ group, cost }) => [Date.parse(group.day ?? ""), Number(cost)]));
          const points = Array.from({ length: days }, (_, later) => first + later * DAY_MS).map((at) => ({
            label: dayName.format(at),
            value: costs.get(at) ?? 0,
          }));
          return (
            <>
              <Chart
                bars
                label="Each day, in UTC"
                points={points}
                height={190}
                format={(cost) => money(cost, currency)}
              />
              <Loaded query={shares}>
                {(groups) => (
                  <Table
                    rows={groups.toSorted((one, other) => Number(other.cost) - Number(one.cost))}
                    columns={{
                      [words(by)]: ({ group }) => group[by] ?? "–",
                      ">Hours": ({ hours }) => number(hours, 2),
                      ">Cost": ({ cost }) => money(cost, currency),
                    }}
                    empty={["Nothing was spent in this time"]}
                  />
                )}
              </Loaded>
            </>
          );
        }}
      </Loaded>
    </Section>
  );
}

export function Summary() {
  const granted = useGet("billing/grants", { page_size: 1 }).data?.items.length;
  return (
    <>
      <Figures />
      <Spending />
      {!!granted && (
        <Section title="Grants" about="They are spent first, and are part of what is available.">
          <List
            path="billing/grants"
            params={{}}
            columns={{
              For: ({ reason }) => reason,
              Expires: ({ expires_at }) => <When at={expires_at} otherwise="Never" />,
              ">Given": ({ amount, currency }) => money(amount, currency),
              ">Left": ({ left, currency }) => money(left, currency),
            }}
            empty={["No grants"]}
          />
        </Section>
      )}
    </>
  );
}
