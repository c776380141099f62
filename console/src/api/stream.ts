import { useDocumentVisibility } from "@mantine/hooks";
import { EventSourceParserStream } from "eventsource-parser/stream";
import { useEffect, useState } from "react";
import { address, send } from "./client";
import { mayPass, retryAt } from "./errors";
import { refresh } from "./queries";

export function pause(ms: number): Promise<void> {
  return new Promise((done) => setTimeout(done, ms));
}

/** At once, then at most about once a second, however many events come. */
function refresher(signal: AbortSignal): () => void {
  let wanted = false;
  let running = false;
  const run = async () => {
    running = true;
    while (wanted && !signal.aborted) {
      wanted = false;
      await refresh();
      await pause(800);
    }
    running = false;
  };
  return () => {
    wanted = true;
    if (!running) void run();
  };
}

/**
 * Keeps the page current, and says whether the stream is up. An event only says that it is time to read again, so none
 * needs replaying. A hidden tab lets go, since a browser has only six connections to a host.
 */
export function useLive(path: "events/stream" | "admin/events/stream", project: string): boolean {
  const visible = useDocumentVisibility() === "visible";
  const [connected, setConnected] = useState(true);
  useEffect(() => {
    if (!visible || (path === "events/stream" && !project)) return;
    const stop = new AbortController();
    const { signal } = stop;
    const changed = refresher(signal);
    const follow = async () => {
      const { body } = await send(address("get", path, {}), { signal }, project);
      setConnected(true);
      changed();
      const events = body!.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
      await events.pipeTo(new WritableStream({ write: changed }));
    };
    void (async () => {
      while (!signal.aborted) {
        const until = await follow().catch((error: unknown) => {
          if (!signal.aborted) setConnected(false);
          // The project or the role may be gone.
          if (!mayPass(error)) changed();
          return retryAt(error) ?? Date.now() + 3000;
        });
        await pause(until ? until - Date.now() : 500);
      }
    })();
    return () => stop.abort();
  }, [path, project, visible]);
  return connected;
}
