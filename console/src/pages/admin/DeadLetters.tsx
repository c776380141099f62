import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { count } from "../../format/amounts";
import { action, ActionButton } from "../../parts/actions";
import { TextFilter, useFilter } from "../../parts/filters";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Noted, When } from "../../parts/values";

const done = (sent: Schemas["Tally"]) => `${count(sent.count, "message")} will be sent again.`;

export default function DeadLetters() {
  const [receiver] = useFilter("receiver");
  const replayAll = action({
    label: "Replay all",
    title: "Replay them all?",
    text: `Every dead letter${receiver && ` for ${receiver}`} is sent again.`,
    run: () => api.post("admin/dead-letters/replay", { receiver }),
    done,
  });
  const replay = (id: string) =>
    action({ label: "Replay", run: () => api.post("admin/dead-letters/{id}/replay", { id }), done });
  const discard = (id: string) =>
    action({
      label: "Discard",
      danger: true,
      title: "Discard this message?",
      text: "Its receiver never gets it.",
      run: () => api.delete("admin/dead-letters/{id}", { id }),
    });
  return (
    <Page
      title="Dead letters"
      about="Events and mail that could not be delivered."
      actions={
        <>
          <TextFilter name="receiver" label="Receiver" />
          <ActionButton does={replayAll} />
        </>
      }
    >
      <Section>
        <List
          path="admin/dead-letters"
          params={{ receiver }}
          columns={{
            Message: ({ type, message_id }) => <Noted note={message_id}>{type}</Noted>,
            Receiver: (each) => <code>{each.receiver}</code>,
            "Last error": ({ last_error, attempts }) => (
              <Noted note={`After ${count(attempts, "attempt")}`}>{last_error}</Noted>
            ),
            "Given up": ({ dead_at }) => <When at={dead_at} />,
          }}
          actions={({ id, type }) => [type, replay(id), discard(id)]}
          empty={[receiver ? "None for this receiver" : "No delivery has been given up"]}
        />
      </Section>
    </Page>
  );
}
