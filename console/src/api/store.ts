import { useSyncExternalStore } from "react";

/** A value that outlives pages. Plain code reads it with `get`, and components with `useStore`. */
export function store<T>(value: T) {
  const listeners = new Set<() => void>();
  return {
    get: () => value,
    set: (next: T) => {
      value = next;
      listeners.forEach((listener) => listener());
    },
    subscribe: (listener: () => void) => {
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
  };
}

export function useStore<T>(source: ReturnType<typeof store<T>>): T {
  return useSyncExternalStore(source.subscribe, source.get);
}
