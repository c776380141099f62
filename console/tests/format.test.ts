import { expect, test } from "vitest";
import { bytes, exactMoney, funds, money } from "../src/format/amounts";
import { commandLine, plainLog, readPairs, words } from "../src/format/text";
import { hoursInWords, moment, span, withLocalTimes } from "../src/format/time";

test.each([
  [money, "1234.505", "$1,234.51"],
  [money, "0.0125", "$0.0125"],
  [money, "0.000055", "$0.000055"],
  [money, "-0.0000001", "$0.00"],
  [exactMoney, "9007199254.740993", "$9,007,199,254.740993"],
  [funds, "9.999999", "$9.99"],
  [funds, "-0.000001", "-$0.01"],
])("%o shows %s as %s", (show, amount, shown) => {
  expect(show(amount, "USD")).toBe(shown);
});

test("sizes and spans keep their largest units", () => {
  expect([0, 1023, 1536, 2 ** 40].map(bytes)).toEqual(["0 B", "1,023 B", "1.5 KiB", "1 TiB"]);
  expect([-5, 59.9, 3601, 7500, 90061].map(span)).toEqual(["0s", "59s", "1h", "2h 5m", "1d 1h"]);
});

test("codes read as words", () => {
  expect(["release_failed", "gpu_fault"].map(words)).toEqual(["Release failed", "GPU fault"]);
});

test("a word that a shell would change is quoted", () => {
  expect(commandLine(["A=1", "", "it's", "$HOME", "*", "~", "=ls", "a\nb"])).toBe(
    `A=1 '' 'it'\\''s' '$HOME' '*' '~' '=ls' 'a\nb'`,
  );
});

test("pairs may be pasted from a .env file, and a line without one is named", () => {
  const pasted = `# Training\r\nexport A="x y"\r\n\r\n B = a=b#c \nC=\n`;
  expect(readPairs(pasted, "Environment")).toEqual({ A: "x y", B: "a=b#c", C: "" });
  expect(() => readPairs("A: 1", "Labels")).toThrow('Labels: write each line as KEY=value, not "A: 1".');
});

test("a log loses its colours and a progress bar's earlier states", () => {
  expect(plainLog("\x1b[1;32mok\x1b[0m\r\n10%\r55%\r100%\r\nend")).toBe("ok\n100%\nend");
});

test("spans to choose from are in words", () => {
  expect([0.5, 1, 36, 2160].map(hoursInWords)).toEqual(["30 minutes", "1 hour", "36 hours", "90 days"]);
});

test("a message's times are shown as all others are, and what only looks like one is kept", () => {
  const said = "From Tue 2030-01-01 07:00 UTC until 2030-07-01 23:59:30 UTC, not 2030-13-45 07:00 UTC.";
  expect(withLocalTimes(said)).toBe(
    `From ${moment("2030-01-01T07:00Z")} until ${moment("2030-07-01T23:59Z")}, not 2030-13-45 07:00 UTC.`,
  );
});
