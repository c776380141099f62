// A real OpenID provider on loopback. Each line of stdin changes it, and is answered with a line.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { decodeJwt, exportJWK, generateKeyPair, SignJWT } from "jose";
import Provider from "oidc-provider";

const state = { people: {}, forge: null, away: false, keyFetches: 0 };
let handle;
const server = createServer((request, response) => (state.away ? request.socket.destroy() : handle(request, response)));
await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
const issuer = `http://127.0.0.1:${server.address().port}`;
const newKey = async () => (await generateKeyPair("RS256", { extractable: true })).privateKey;

async function startWithNewKey() {
  const [key, kid] = [await newKey(), randomUUID()];
  const provider = new Provider(issuer, {
    clients: [{
      client_id: "gpuaas",
      client_secret: "a secret+with/odd:characters",
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/callback"],
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    }],
    jwks: { keys: [{ ...(await exportJWK(key)), kid }] },
    cookies: { keys: ["test"] },
    claims: { profile: ["preferred_username"], email: ["email", "email_verified"], groups: ["groups"] },
    features: { deviceFlow: { enabled: true } },
    pkce: { required: () => true },
    rotateRefreshToken: true,
    ttl: { IdToken: 60 },
    findAccount: (_, id) => state.people[id] && { accountId: id, claims: () => ({ sub: id, ...state.people[id] }) },
  });
  provider.use(async (context, next) => {
    state.keyFetches += context.path === "/jwks";
    await next();
    if (state.forge && context.body?.id_token) {
      const { strangers_key, ...changes } = state.forge;
      context.body.id_token = await new SignJWT({ ...decodeJwt(context.body.id_token), ...changes })
        .setProtectedHeader({ alg: "RS256", kid })
        .sign(strangers_key ? await newKey() : key);
    }
  });
  handle = provider.callback();
}

const answer = () => process.stdout.write(`=${JSON.stringify({ issuer, keyFetches: state.keyFetches })}\n`);
await startWithNewKey();
for await (const line of createInterface({ input: process.stdin })) {
  const { rotate, ...changes } = JSON.parse(line);
  Object.assign(state, changes);
  if (rotate) await startWithNewKey();
  answer();
}
process.exit();
