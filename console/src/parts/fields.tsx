/** Inputs that many forms share. The browser checks them before the server does. */
import { NativeSelect, type NativeSelectProps, TextInput, type TextInputProps } from "@mantine/core";
import { useState } from "react";
import { words } from "../format/text";
import { hoursInWords } from "../format/time";

export function NameField(props: TextInputProps) {
  return (
    <TextInput
      name="name"
      label="Name"
      required
      autoComplete="off"
      pattern="[A-Za-z0-9][A-Za-z0-9._\-]{0,62}"
      title="Up to 63 letters, digits, dots, dashes and underscores. It starts with a letter or digit."
      {...props}
    />
  );
}

/** Its value stays a decimal string. */
export function AmountField(props: TextInputProps) {
  return <TextInput name="amount" label="Amount" type="number" min={0} step="any" required {...props} />;
}

export function WholeField(props: TextInputProps) {
  return <TextInput type="number" min={1} step={1} required {...props} />;
}

export function ReasonField(props: TextInputProps) {
  return <TextInput name="reason" label="Reason" required autoComplete="off" {...props} />;
}

export function choices(values: readonly string[]) {
  return values.map((value) => ({ value, label: words(value) }));
}

/** Its value is seconds. `none` names the choice of no limit. */
export function SpanField({ hours, none, ...props }: NativeSelectProps & { hours: number[]; none?: string }) {
  const spans = hours.map((each) => ({ value: String(each * 3600), label: hoursInWords(each) }));
  return <NativeSelect data={none ? [{ value: "", label: none }, ...spans] : spans} {...props} />;
}

export function PasswordField(props: TextInputProps) {
  return (
    <TextInput
      name="password"
      label="Password"
      type="password"
      required
      minLength={8}
      autoComplete="new-password"
      description="At least 8 characters."
      {...props}
    />
  );
}

interface DateProps extends Omit<TextInputProps, "value"> {
  type: "date" | "datetime-local";
  value?: string;
  /** Told of whole dates only. */
  set?: (value: string) => void;
}

/** What is half typed is left as it is until the keyboard leaves. */
export function DateField({ value, set, ...props }: DateProps) {
  const [typed, setTyped] = useState<string | null>(null);
  const time = props.type === "date" ? "" : "T00:00";
  const tell = (input: HTMLInputElement) =>
    input.validity.valid && input.value !== value && set?.(input.value);
  return (
    <TextInput
      min={`2000-01-01${time}`}
      max={`2999-12-31${time}`}
      value={set && (typed ?? value)}
      onChange={({ target }) => {
        setTyped(target.value);
        tell(target);
      }}
      onBlur={({ target }) => {
        setTyped(null);
        tell(target);
      }}
      {...props}
    />
  );
}
