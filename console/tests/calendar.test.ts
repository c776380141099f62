import { expect, test, vi } from "vitest";
import { HOUR_MS } from "../src/format/time";
import { hoursOfWeek, nextHour } from "../src/pages/calendar/week";

const free = (start: string, end: string, gpus: number) => ({
  start,
  end,
  free_gpus: gpus,
  most_on_one_node: gpus,
});

test.each([
  ["2027-03-28", [1, 1, 0, 1], 167],
  ["2027-10-31", [1, 1, 2, 1], 169],
])("in Berlin, the first cells of %s hold %o hours", (date, lengths, total) => {
  vi.stubEnv("TZ", "Europe/Berlin");
  const cells = hoursOfWeek(new Date(`${date}T00:00`), [free("2027-01-01", "2028-01-01", 4)], 0);
  const hours = cells.map(({ start, end }) => (end - start) / HOUR_MS);
  expect(hours.slice(0, 4)).toEqual(lengths);
  expect(hours.reduce((sum, each) => sum + each)).toBe(total);
  expect(cells[2]?.free).toBe(lengths[2] ? 4 : null);
});

test("a cell shows the fewest GPUs that are free in what is left of it", () => {
  vi.stubEnv("TZ", "UTC");
  const at = (time: string) => `2027-01-04T${time}Z`;
  const steps = [
    free(at("00:00"), at("01:15"), 0),
    free(at("01:15"), at("02:45"), 8),
    free(at("02:45"), at("04:00"), 3),
  ];
  const cells = hoursOfWeek(new Date(at("00:00")), steps, Date.parse(at("01:30")));
  expect(cells.slice(0, 5).map((cell) => cell.free)).toEqual([null, 8, 3, 3, null]);
});

test("the next hour is the local one", () => {
  vi.stubEnv("TZ", "Asia/Kathmandu");
  expect(nextHour(Date.parse("2027-01-04T10:00Z")).start).toBe(Date.parse("2027-01-04T10:15Z"));
});
