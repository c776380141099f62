import { download } from "../../api/client";
import type { Schemas } from "../../api/types";
import { action, ActionButton } from "../../parts/actions";
import { ChoiceFilter, DatesFilter, TextFilter, useDates, useFilter } from "../../parts/filters";
import { Facts, Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Noted, Status, When } from "../../parts/values";

function Particulars({ target_id, correlation_id, details }: Schemas["AuditEntry"]) {
  const given = Object.entries(details).map(
    ([name, value]) => [name, typeof value === "string" ? value : JSON.stringify(value)] as const,
  );
  return (
    <details className="small">
      <summary>{target_id ?? "No target"}</summary>
      <Facts facts={{ ...Object.fromEntries(given), "Correlation id": correlation_id }} />
    </details>
  );
}

export default function Audit() {
  const params = {
    action: useFilter("action")[0],
    actor: useFilter("actor")[0],
    target_id: useFilter("target")[0],
    outcome: useFilter("outcome")[0] as "done" | "refused",
    ...useDates(),
  };
  const save = action({
    label: "Export CSV",
    run: () => download("admin/audit-logs/export", params, "audit.csv"),
  });
  return (
    <Page
      title="Audit log"
      about="Who changed what, and what was refused."
      actions={<ActionButton does={save} />}
    >
      <Section>
        <div className="row">
          <TextFilter name="action" label="Action, as in node.drain" />
          <TextFilter name="actor" label="Username" />
          <TextFilter name="target" label="Target's id" />
          <ChoiceFilter
            name="outcome"
            label="Outcome"
            options={[
              ["", "Any outcome"],
              ["done", "Done"],
              ["refused", "Refused"],
            ]}
          />
          <DatesFilter />
        </div>
        <List
          path="admin/audit-logs"
          params={params}
          columns={{
            When: ({ created_at }) => <When at={created_at} />,
            Who: ({ actor_name, address }) => <Noted note={address}>{actor_name ?? "–"}</Noted>,
            Action: (entry) => <code>{entry.action}</code>,
            Outcome: ({ outcome }) => <Status of={outcome} />,
            Target: (entry) => <Particulars {...entry} />,
          }}
          empty={["No entry matches"]}
        />
      </Section>
    </Page>
  );
}
