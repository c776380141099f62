import { Button, Divider, TextInput } from "@mantine/core";
import { useDocumentTitle } from "@mantine/hooks";
import { useMutation } from "@tanstack/react-query";
import { type ReactNode, useEffect, useRef, useState } from "react";
import { Link, useNavigate } from "react-router";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import { keepProof } from "../api/session";
import type { Schemas } from "../api/types";
import { base64Url, randomWord } from "../format/random";
import { Brand } from "../frame/Top";
import { Submit, submitted } from "../parts/Dialogs";
import type { Form } from "../parts/form";
import { Loaded, Loading, Problem } from "../parts/states";

const STARTED = "gpuaas.sign-on";

export function Door({ title, children }: { title: string; children: ReactNode }) {
  useDocumentTitle(title === "gpuaas" ? title : `${title} · gpuaas`);
  return (
    <main className="door">
      <Brand />
      <div className="panel">
        <h1 className={title === "gpuaas" ? "unseen" : undefined}>{title}</h1>
        {children}
      </div>
    </main>
  );
}

async function startSignOn(): Promise<void> {
  if (!isSecureContext)
    throw new Error("Single sign-on needs HTTPS. Open the console at its https:// address.");
  const verifier = randomWord();
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier));
  const { authorization_url, state } = await api.get("auth/oidc/authorize", {
    redirect_uri: `${location.origin}/callback`,
    code_challenge: base64Url(new Uint8Array(digest)),
  });
  const back = location.pathname + location.search + location.hash;
  sessionStorage.setItem(STARTED, JSON.stringify({ verifier, state, back }));
  location.assign(authorization_url);
}

/** It stands in for whichever page was asked for, so a deep link leads there afterwards. */
export function SignIn() {
  const methods = useGet("auth/methods", {}, { global: true });
  const signOn = useMutation({ mutationFn: startSignOn });
  const login = useMutation({
    mutationFn: (form: Form) =>
      api.post("auth/browser/login", {}, { username: form.text("username"), password: form.raw("password") }),
    onSuccess: ({ csrf_token }) => keepProof(csrf_token),
  });
  return (
    <Door title="Sign in">
      <Loaded query={methods}>
        {({ password, oidc }) => (
          <>
            {oidc && (
              <Button
                variant={password ? "default" : "filled"}
                loading={signOn.isPending}
                onClick={() => signOn.mutate()}
              >
                Use single sign-on
              </Button>
            )}
            <Problem error={signOn.error} />
            {oidc && password && <Divider label="or" />}
            {password && (
              <form className="stack" onSubmit={submitted(login.mutate)}>
                <TextInput
                  name="username"
                  label="Username"
                  required
                  autoFocus
                  autoComplete="username"
                  autoCapitalize="none"
                  withAsterisk={false}
                />
                <TextInput
                  name="password"
                  label="Password"
                  type="password"
                  required
                  autoComplete="current-password"
                  withAsterisk={false}
                />
                <Problem error={login.error} />
                <Submit of={login}>Sign in</Submit>
              </form>
            )}
            <p className="quiet small">
              Signed in on the command line? <code>gpuaas console</code> prints a link that signs you in here.
            </p>
          </>
        )}
      </Loaded>
    </Door>
  );
}

type Arrival = [session: Schemas["BrowserSession"], next: string];

/** What the address brought works once, so it is tried once. */
function Arriving({ redeem }: { redeem: () => Promise<Arrival> }) {
  const navigate = useNavigate();
  const [error, setError] = useState<unknown>(null);
  const tried = useRef(false);
  useEffect(() => {
    if (tried.current) return;
    tried.current = true;
    redeem().then(([session, next]) => {
      keepProof(session.csrf_token);
      return navigate(next, { replace: true });
    }, setError);
  }, [redeem, navigate]);
  return (
    <Door title="Signing in">
      {error ? (
        <>
          <Problem error={error} />
          <Button component={Link} to="/" replace>
            Go to the console
          </Button>
        </>
      ) : (
        <Loading />
      )}
    </Door>
  );
}

export function tokenInLink(): string {
  return new URLSearchParams(location.hash.slice(1)).get("token") ?? "";
}

async function redeemLink(): Promise<Arrival> {
  const token = tokenInLink();
  if (!token)
    throw new Error("This link is cut short. Copy the whole of it, or get another with `gpuaas console`.");
  return [await api.post("auth/browser/link", {}, { token }), "/"];
}

async function finishSignOn(): Promise<Arrival> {
  const query = new URLSearchParams(location.search);
  const started = JSON.parse(sessionStorage.getItem(STARTED) ?? "{}") as Record<string, string | undefined>;
  const { verifier, state, back = "/" } = started;
  if (!state || query.get("state") !== state)
    throw new Error("This sign-in was not started in this tab. Sign in again.");
  sessionStorage.removeItem(STARTED);
  const code = query.get("code");
  if (!code)
    throw new Error(
      `Your identity provider refused: ${query.get("error_description") ?? query.get("error")}`,
    );
  return [await api.post("auth/browser/exchange", {}, { code, state, code_verifier: verifier }), back];
}

export const SignInByLink = () => <Arriving redeem={redeemLink} />;
export const SignOnCallback = () => <Arriving redeem={finishSignOn} />;
