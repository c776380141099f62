/** Filters live in the URL, so a view can be linked to and survives a reload. */
import { NativeSelect, TextInput } from "@mantine/core";
import { useDebouncedCallback } from "@mantine/hooks";
import { Search } from "lucide-react";
import { useState } from "react";
import { useLocation, useNavigate } from "react-router";
import { midnight, readDate } from "../format/time";
import { DateField } from "./fields";

export function useFilter(name: string, otherwise = ""): [string, (value: string) => void] {
  const navigate = useNavigate();
  const value = new URLSearchParams(useLocation().search).get(name) ?? otherwise;
  const set = (next: string) => {
    // The address bar's, since another filter may have changed since this render.
    const query = new URLSearchParams(location.search);
    if (next === otherwise) query.delete(name);
    else query.set(name, next);
    void navigate({ search: query.toString() }, { replace: true });
  };
  return [value, set];
}

export function TextFilter({ name = "search", label }: { name?: string; label: string }) {
  const [value, set] = useFilter(name);
  const [typed, setTyped] = useState<string | null>(null);
  const apply = useDebouncedCallback((text: string) => set(text.trim()), 250);
  return (
    <TextInput
      type="search"
      aria-label={label}
      placeholder={label}
      leftSection={<Search size={15} />}
      value={typed ?? value}
      onChange={({ target }) => {
        setTyped(target.value);
        apply(target.value);
      }}
      onBlur={() => {
        apply.flush();
        setTyped(null);
      }}
    />
  );
}

interface ChoiceProps {
  name: string;
  label: string;
  /** Labels by value. */
  options: [value: string, label: string][];
  otherwise?: string;
}

export function ChoiceFilter({ name, label, options, otherwise }: ChoiceProps) {
  const [value, set] = useFilter(name, otherwise);
  const known = options.some(([each]) => each === value) ? options : [...options, [value, value] as const];
  const data = known.map(([value, label]) => ({ value, label }));
  return (
    <NativeSelect aria-label={label} data={data} value={value} onChange={({ target }) => set(target.value)} />
  );
}

function DateFilter({ name, label }: { name: string; label: string }) {
  const [value, set] = useFilter(name);
  return (
    <label className="row">
      <span className="quiet">{label}</span>
      <DateField type="date" value={value} set={set} />
    </label>
  );
}

export function DatesFilter() {
  return (
    <>
      <DateFilter name="from" label="From" />
      <DateFilter name="to" label="To" />
    </>
  );
}

/** Whole local days, the last one included. */
export function useDates(): { since?: string; until?: string } {
  const [from, to] = [readDate(useFilter("from")[0]), readDate(useFilter("to")[0])];
  return { since: from?.toISOString(), until: to ? midnight(to, 1).toISOString() : undefined };
}
