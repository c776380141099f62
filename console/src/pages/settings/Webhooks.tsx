import { TextInput } from "@mantine/core";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { count } from "../../format/amounts";
import { action, ActionButton, type Offered } from "../../parts/actions";
import { Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Noted, ShownOnce, Status, When } from "../../parts/values";

const showSecret = ({ secret }: Schemas["WebhookWithSecret"]) => (
  <ShownOnce label="The signing secret" text={secret}>
    Deliveries are signed with it.
  </ShownOnce>
);

const create = action({
  label: "New webhook",
  title: "New webhook",
  fields: (
    <>
      <TextInput name="url" type="url" label="URL" required data-autofocus />
      <TextInput
        name="types"
        label="Events"
        required
        defaultValue="*"
        description="Types with commas between them, as in allocation.*, budget.exceeded."
      />
    </>
  ),
  run: (form) => api.post("webhooks", {}, { url: form.text("url"), event_types: form.list("types") }),
  show: showSecret,
});

function actions({ id, url, enabled, dead_letters }: Schemas["Webhook"]): [string, ...Offered[]] {
  return [
    url,
    action({
      label: "Send a test event",
      run: () => api.post("webhooks/{id}/ping", { id }),
      done: "It is on its way.",
    }),
    dead_letters > 0 &&
      action({
        label: "Send failed events again",
        run: () => api.post("webhooks/{id}/replay", { id }),
        done: "They are on their way.",
      }),
    action({
      label: enabled ? "Disable" : "Enable",
      run: () => api.patch("webhooks/{id}", { id }, { enabled: !enabled }),
    }),
    action({
      label: "Rotate its secret",
      title: "Rotate its secret?",
      text: "Give the new one to the receiver.",
      run: () => api.post("webhooks/{id}/rotate-secret", { id }),
      show: showSecret,
    }),
    action({
      label: "Delete",
      danger: true,
      title: "Delete this webhook?",
      text: `${url} gets no more events, and those that wait are dropped.`,
      run: () => api.delete("webhooks/{id}", { id }),
    }),
  ];
}

export function Webhooks({ manages }: { manages: boolean }) {
  return (
    <Section
      title="Webhooks"
      about="The project's events, posted to your server."
      actions={manages && <ActionButton does={create} />}
    >
      <List
        path="webhooks"
        params={{}}
        columns={{
          URL: ({ url, event_types }) => <Noted note={event_types.join(", ")}>{url}</Noted>,
          Status: ({ enabled, last_error }) => (
            <Noted note={last_error}>
              <Status of={enabled ? "enabled" : "disabled"} />
            </Noted>
          ),
          "Last delivered": ({ last_success_at, dead_letters }) => (
            <Noted note={dead_letters > 0 && `${count(dead_letters, "event")} failed`}>
              <When at={last_success_at} />
            </Noted>
          ),
        }}
        actions={manages ? actions : undefined}
        empty={["No webhooks"]}
      />
    </Section>
  );
}
