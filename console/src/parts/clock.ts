import { useEffect, useState } from "react";
import { serverNow } from "../api/client";

/** The time in milliseconds, renewed every so many seconds. */
export function useNow(seconds = 1): number {
  const [now, setNow] = useState(serverNow);
  useEffect(() => {
    const timer = setInterval(() => setNow(serverNow()), seconds * 1000);
    return () => clearInterval(timer);
  }, [seconds]);
  return now;
}

/** Whole seconds until a moment of this machine's clock, and then 0. */
export function useCountdown(until: number | null): number {
  const [, setTicks] = useState(0);
  const left = secondsTo(until);
  const counting = left > 0;
  useEffect(() => {
    if (!counting) return;
    const timer = setInterval(() => setTicks((ticks) => ticks + 1), 250);
    return () => clearInterval(timer);
  }, [counting]);
  return left;
}

function secondsTo(until: number | null): number {
  return Math.max(Math.ceil(((until ?? 0) - Date.now()) / 1000), 0);
}
