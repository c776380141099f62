/** The one dialog and the one toast. They belong to no row, so they stay when a row goes. */
import { Button, CloseButton, Group, Modal, Stack } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Check } from "lucide-react";
import { type ComponentProps, type SyntheticEvent, useEffect, useState } from "react";
import { retryAt } from "../api/errors";
import { useStore } from "../api/store";
import { type Action, asking, perform, toast } from "./actions";
import { useCountdown } from "./clock";
import { Form } from "./form";
import { Problem } from "./states";

export function submitted(handle: (form: Form) => void) {
  return (event: SyntheticEvent<HTMLFormElement>) => {
    event.preventDefault();
    handle(new Form(event.currentTarget));
  };
}

type SubmitProps = ComponentProps<typeof Button<"button">> & { of: { isPending: boolean; error: unknown } };

/** It waits out a 429. */
export function Submit({ of, disabled, ...props }: SubmitProps) {
  const left = useCountdown(retryAt(of.error));
  return <Button type="submit" loading={of.isPending} disabled={disabled || left > 0} {...props} />;
}

function Question({ what, close }: { what: Action; close: () => void }) {
  const change = useMutation({
    mutationFn: (form: Form) => perform(what, form),
    onSuccess: () => what.show || asking.get() !== what || close(),
  });
  if (change.isSuccess && what.show) {
    return (
      <Stack>
        {what.show(change.data)}
        <Group justify="end">
          <Button onClick={close} autoFocus>
            Done
          </Button>
        </Group>
      </Stack>
    );
  }
  return (
    <Stack component="form" onSubmit={submitted(change.mutate) as never}>
      {what.text && <div>{what.text}</div>}
      {what.fields}
      <Problem error={change.error} />
      <Group justify="end">
        <Button variant="default" onClick={close}>
          Back
        </Button>
        <Submit of={change} color={what.danger ? "red.9" : undefined}>
          {what.label}
        </Submit>
      </Group>
    </Stack>
  );
}

export function Dialog() {
  const what = useStore(asking);
  const close = () => asking.set(null);
  // Each question starts with an empty form, also when one leads to the next.
  const [shown, setShown] = useState({ what, number: 0 });
  if (shown.what !== what) setShown({ what, number: shown.number + 1 });
  return (
    <Modal opened={what !== null} onClose={close} title={what?.title} size={520}>
      {what && <Question key={shown.number} what={what} close={close} />}
    </Modal>
  );
}

export function Toast() {
  const said = useStore(toast);
  useEffect(() => {
    if (!said || "error" in said) return;
    const timer = setTimeout(() => toast.set(null), 5000);
    return () => clearTimeout(timer);
  }, [said]);
  return (
    <div aria-live="polite">
      {said && (
        <div className="panel toast">
          {"error" in said ? (
            <Problem error={said.error} />
          ) : (
            <>
              <Check size={18} />
              <span>{said.text}</span>
            </>
          )}
          <CloseButton aria-label="Dismiss" onClick={() => toast.set(null)} />
        </div>
      )}
    </div>
  );
}
