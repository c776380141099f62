/** What a view shows instead of its content: loading, empty, failed or not allowed. */
import { Button, Skeleton, Stack } from "@mantine/core";
import { CircleAlert, Inbox, Lock, SearchX, TriangleAlert, Info } from "lucide-react";
import { type ReactNode, useEffect } from "react";
import { ApiError, mayPass, retryAt } from "../api/errors";
import { useCountdown } from "./clock";
import { Said } from "./values";

interface NoticeProps {
  tone?: "info" | "warn" | "bad";
  action?: ReactNode;
  children: ReactNode;
}

export function Notice({ tone = "info", action, children }: NoticeProps) {
  const Icon = { info: Info, warn: TriangleAlert, bad: CircleAlert }[tone];
  return (
    <div className="notice" data-tone={tone} role={tone === "bad" ? "alert" : "status"}>
      <Icon size={18} />
      <div>{children}</div>
      {action}
    </div>
  );
}

function Reference({ error }: { error: unknown }) {
  if (!(error instanceof ApiError && error.correlationId)) return null;
  return (
    <div className="small">
      Correlation id <code>{error.correlationId}</code>
    </div>
  );
}

/** With `retry`, a 429 is tried again by itself when its time is up. */
export function Problem({ error, retry }: { error: unknown; retry?: () => unknown }) {
  const until = retryAt(error);
  const left = useCountdown(until);
  useEffect(() => {
    if (!until || !retry) return;
    const timer = setTimeout(retry, until - Date.now());
    return () => clearTimeout(timer);
  }, [until, retry]);
  if (!error) return null;
  const again = retry && mayPass(error) && !left && (
    <Button size="xs" variant="default" onClick={() => void retry()}>
      Try again
    </Button>
  );
  return (
    <Notice tone="bad" action={again}>
      <Said>{error instanceof Error ? error.message : "Something went wrong."}</Said>
      {until && <div role="timer">{left ? `You can try again in ${left} s.` : "You can try again now."}</div>}
      <Reference error={error} />
    </Notice>
  );
}

export function Empty({ title, icon, children }: { title: string; icon?: ReactNode; children?: ReactNode }) {
  return (
    <div className="empty">
      {icon ?? <Inbox />}
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

export function NotAllowed({ children }: { children: ReactNode }) {
  return (
    <Empty title="You are not allowed to see this" icon={<Lock />}>
      {children}
    </Empty>
  );
}

export function Loading() {
  return (
    <Stack gap="sm" py="sm" role="status" aria-label="Loading" aria-busy>
      <Skeleton height={18} width="40%" />
      <Skeleton height={18} />
      <Skeleton height={18} width="75%" />
    </Stack>
  );
}

export interface Query<T> {
  data: T | undefined;
  error: unknown;
  refetch: () => unknown;
}

/** What was last read stays in sight, under the error, while the server is away. */
export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ReactNode }) {
  const { data, error, refetch } = query;
  if (error instanceof ApiError && (error.status === 403 || error.status === 404)) {
    const text = (
      <>
        <Said>{error.message}</Said>
        <Reference error={error} />
      </>
    );
    if (error.status === 403) return <NotAllowed>{text}</NotAllowed>;
    return (
      <Empty title="Not found" icon={<SearchX />}>
        {text}
      </Empty>
    );
  }
  return (
    <>
      <Problem error={error} retry={refetch} />
      {data !== undefined ? children(data) : !error && <Loading />}
    </>
  );
}
