import "./calendar.css";
import { ActionIcon, Button, Modal } from "@mantine/core";
import { ChevronLeft, ChevronRight } from "lucide-react";
import { useState } from "react";
import { useAll, useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { localDate, midnight, readDate, timeZone } from "../../format/time";
import { useWho } from "../../frame/who";
import { toast } from "../../parts/actions";
import { useNow } from "../../parts/clock";
import { ChoiceFilter, useFilter } from "../../parts/filters";
import { Page, Section } from "../../parts/layout";
import { Empty, Loaded } from "../../parts/states";
import { Caveats, Legend } from "../../parts/values";
import { cpuOnly } from "../marketplace/request";
import { Book } from "./Book";
import { Bookings, Feeds, UPCOMING } from "./Bookings";
import { Grid } from "./Grid";
import { hoursOfWeek, nextHour, type Period, periodOf, STEP_SECONDS } from "./week";

const refuse = () => toast.set({ error: new Error("You are a viewer in this project, so you cannot book.") });

function Week({ skus }: { skus: Schemas["Sku"][] }) {
  const now = useNow(60);
  const [name] = useFilter("sku");
  const sku = skus.find((each) => each.name === name) ?? skus[0]!;
  const [from, setFrom] = useFilter("from");
  const first = readDate(from) ?? midnight(now);
  const days = (later: number) => midnight(first, later);
  const params = {
    sku: sku.name,
    since: first.toISOString(),
    until: days(7).toISOString(),
    step: STEP_SECONDS,
  };
  const free = useGet("availability/calendar", params, { every: 15 });
  const booked = (useAll("reservations", { status: UPCOMING }).data ?? [])
    .filter((each) => each.sku === sku.name)
    .flatMap(({ occurrences }) =>
      occurrences.filter(({ status }) => UPCOMING.includes(status)).map(periodOf),
    );
  const [chosen, choose] = useState<Period | null>(null);
  const allowed = useWho().is("member");
  return (
    <Section>
      <div className="row apart">
        <div className="row">
          <ChoiceFilter
            name="sku"
            label="SKU"
            options={skus.map((each) => [each.name, each.name])}
            otherwise={skus[0]!.name}
          />
          <Caveats of={sku} />
          <ActionIcon
            variant="default"
            size={36}
            aria-label="The week before"
            disabled={first.getTime() <= now}
            onClick={() => setFrom(localDate(days(-7)))}
          >
            <ChevronLeft size={16} />
          </ActionIcon>
          <Button variant="default" onClick={() => setFrom("")}>
            Today
          </Button>
          <ActionIcon
            variant="default"
            size={36}
            aria-label="The week after"
            onClick={() => setFrom(localDate(days(7)))}
          >
            <ChevronRight size={16} />
          </ActionIcon>
        </div>
        <Legend
          entries={[
            ["good", "Free GPUs"],
            ["bad", "None free"],
            ["info", "Your booking"],
          ]}
        />
        <Button disabled={!allowed} onClick={() => choose(nextHour(Math.max(now, first.getTime())))}>
          New booking
        </Button>
      </div>
      <Loaded query={free}>
        {({ steps, total_gpus }) => (
          <Grid
            hours={hoursOfWeek(first, steps, now)}
            total={total_gpus}
            booked={booked}
            choose={allowed ? choose : refuse}
          />
        )}
      </Loaded>
      <p className="quiet small">
        With the keyboard: the arrows move, Shift with an arrow chooses more hours, and Enter books them.
      </p>
      <Modal opened={!!chosen} onClose={() => choose(null)} title={`Book ${sku.name}`} size={600}>
        {chosen && <Book sku={sku} chosen={chosen} close={() => choose(null)} />}
      </Modal>
    </Section>
  );
}

export default function Calendar() {
  const skus = useAll("skus", {});
  return (
    <Page
      title="Calendar"
      about={`Drag over the hours that you want, or tap the first. Times are in your zone, ${timeZone}.`}
    >
      <Loaded query={skus}>
        {(all) => {
          const bookable = all
            .filter((sku) => !cpuOnly(sku))
            .sort((one, other) => one.name.localeCompare(other.name));
          return bookable.length ? <Week skus={bookable} /> : <Empty title="No GPUs are on offer yet" />;
        }}
      </Loaded>
      <Bookings />
      <Feeds />
    </Page>
  );
}
