import { expect, test, vi } from "vitest";
import { api, serverNow } from "../src/api/client";
import { keepProof, proof } from "../src/api/session";

const refusal = (status: number, code: string) => Response.json({ code, message: code }, { status });

function serve(answer: (url: string) => Response) {
  const sent: { url: string; key?: string }[] = [];
  vi.stubGlobal("fetch", async (url: string, { headers }: { headers: Record<string, string> }) => {
    sent.push({ url, key: headers["idempotency-key"] });
    await Promise.resolve();
    return answer(url);
  });
  return sent;
}

test("a change whose outcome is unknown is tried again under the same key", async () => {
  const answers = [null, refusal(503, "unavailable"), refusal(409, "conflict"), Response.json({})];
  const sent = serve(() => answers.shift() ?? expect.unreachable("The network is down"));
  for (let tries = 0; tries < 4; tries++) await api.post("volumes", {}, { name: "data" }).catch(() => null);
  expect(sent.map(({ key }) => key === sent[0]?.key)).toEqual([true, true, true, false]);
});

test("requests that find the cookie expired share one renewal", async () => {
  let renewed = false;
  const sent = serve((url) => {
    renewed ||= url.endsWith("/renew");
    return renewed ? Response.json({ items: [] }) : refusal(401, "token_expired");
  });
  await Promise.all([api.get("skus", {}), api.get("volumes", {})]);
  expect(sent.map(({ url }) => url.split("/").at(-1))).toEqual([
    "skus",
    "volumes",
    "renew",
    "skus",
    "volumes",
  ]);
});

test.each([
  ["token_invalid", null],
  ["forbidden", "half"],
])("after %s, the page's half of the sign-in is %s", async (code, left) => {
  keepProof("half");
  serve(() => refusal(401, code));
  await expect(api.get("skus", {})).rejects.toThrow(code);
  expect(proof.get()).toBe(left);
});

test("countdowns follow the server's clock where this one is wrong", async () => {
  serve(() => Response.json({}, { headers: { date: new Date(Date.now() + 3_600_000).toUTCString() } }));
  await api.get("skus", {});
  expect(Math.round((serverNow() - Date.now()) / 60_000)).toBe(60);
});
