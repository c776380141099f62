import { expect, test } from "vitest";
import { runs } from "../src/pages/admin/Timeline";
import { type Allocation, costAt } from "../src/pages/allocations/shared";
import { equalCommand } from "../src/pages/marketplace/request";

const running = {
  status: "active",
  started_at: "2027-01-04T10:00Z",
  ends_at: "2027-01-04T12:00Z",
  hourly_price: "4.50",
  cost: "1.00",
} as Allocation;
const at = (time: string) => Date.parse(`2027-01-04T${time}Z`);

test("a running cost follows the clock, from what was posted to the time limit", () => {
  expect(["10:00", "10:30", "13:00"].map((time) => costAt(running, at(time)))).toEqual([1, 2.25, 9]);
});

test.each([{ status: "released" }, { reservation_id: "any" }, { attempts: 2 }])(
  "with %o, only the ledger knows the cost",
  (other) => {
    expect(costAt({ ...running, ...other }, at("11:00"))).toBe("1.00");
  },
);

test("the equal command has each choice, and no GPUs is a choice", () => {
  const request = { sku: "cpu", gpus: 0, duration: 1800, queue: true, command: ["sh", "-c", "ls -l"] };
  expect(equalCommand({ ...request, volumes: [{ volume: "data", path: "/my data" }] }, ["gpuaas"])).toBe(
    "gpuaas allocations create --sku cpu --gpus 0 --for 1800s -v 'data:/my data' --queue -- sh -c 'ls -l'",
  );
});

test("neighbouring slots make one bar of the timeline", () => {
  const units = ["a", "b", "c", "d"];
  expect(runs(units, ["d", "b", "a"])).toEqual([
    [0, 2],
    [3, 1],
  ]);
  expect(runs(units, [])).toEqual([[4, 1]]);
});
