export type Moment = string | number | Date;

export const HOUR_MS = 3_600_000;
export const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

const DAY = { month: "short", day: "numeric" } as const;
const CLOCK = { hour: "numeric", minute: "2-digit" } as const;
const formats = {
  clock: new Intl.DateTimeFormat(undefined, CLOCK),
  day: new Intl.DateTimeFormat(undefined, { weekday: "short", ...DAY }),
  thisYear: new Intl.DateTimeFormat(undefined, { ...DAY, ...CLOCK }),
  anyYear: new Intl.DateTimeFormat(undefined, { year: "numeric", ...DAY, ...CLOCK }),
};

function formatFor(at: Date): Intl.DateTimeFormat {
  return at.getFullYear() === new Date().getFullYear() ? formats.thisYear : formats.anyYear;
}

export const clock = (at: Moment) => formats.clock.format(new Date(at));
export const day = (at: Moment) => formats.day.format(new Date(at));
export const moment = (at: Moment) => formatFor(new Date(at)).format(new Date(at));
export const period = (start: Moment, end: Moment) =>
  formatFor(new Date(start)).formatRange(new Date(start), new Date(end));

/** The two largest units, as in `2h 5m`. */
export function span(seconds: number): string {
  const whole = Math.max(Math.floor(seconds), 0);
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ] as const;
  const first = parts.findIndex(([amount]) => amount > 0);
  if (first < 0) return "0s";
  return parts
    .slice(first, first + 2)
    .filter(([amount]) => amount > 0)
    .map((part) => part.join(""))
    .join(" ");
}

/** As a `datetime-local` input holds it. */
export function localText(at: Moment): string {
  const date = new Date(at);
  return new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

export const localDate = (at: Moment) => localText(at).slice(0, 10);

/** The local midnight so many days after a moment's. A day may have 23 or 25 hours. */
export function midnight(at: Moment, daysLater = 0): Date {
  const date = new Date(at);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() + daysLater);
}

/** The local midnight of a `date` input's value. Null if it is no date. */
export function readDate(text: string): Date | null {
  const date = new Date(`${text}T00:00`);
  return Number.isNaN(date.getTime()) ? null : date;
}

/** The server writes times in UTC. */
export function withLocalTimes(message: string): string {
  return message.replace(
    /(?:\b[A-Z][a-z]{2} )?(\d{4}-\d\d-\d\d) (\d\d:\d\d(?::\d\d)?) UTC/g,
    (said, date: string, time: string) => {
      const at = Date.parse(`${date}T${time}Z`);
      return Number.isNaN(at) ? said : moment(at);
    },
  );
}

/** A span to choose, as in `30 minutes` or `7 days`. */
export function hoursInWords(hours: number): string {
  const [amount, unit] =
    hours % 1 ? [hours * 60, "minute"] : hours % 24 ? [hours, "hour"] : [hours / 24, "day"];
  return new Intl.NumberFormat("en", { style: "unit", unit, unitDisplay: "long" }).format(amount);
}
