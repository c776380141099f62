import { number } from "../../format/amounts";
import { span } from "../../format/time";
import { useNow } from "../../parts/clock";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { Noted, When } from "../../parts/values";
import { columns, size, waitsFor } from "../allocations/shared";
import { forceRelease } from "./Allocations";

export default function Queue() {
  const now = useNow();
  return (
    <Page title="Queue">
      <Section title="Waiting">
        <List
          path="admin/allocations"
          params={{ status: "requested" }}
          every={10}
          columns={{
            Name: columns("/admin/allocations").Name,
            Size: size,
            Why: waitsFor,
            "Expected start": ({ expected_start }) => <When at={expected_start} otherwise="Not known" />,
            ">Priority": ({ priority }) => priority,
            ">Waited": ({ created_at }) => span((now - Date.parse(created_at)) / 1000),
          }}
          actions={(of) => [of.name, forceRelease(of)]}
          empty={["Nothing is waiting"]}
        />
      </Section>
      <Section
        title="Fair share"
        about="A higher tier goes first, and then whoever has used least for their weight. Use is in GPU-hours, and fades with time."
      >
        <List
          path="admin/queue"
          params={{}}
          columns={{
            Project: ({ project, org }) => <Noted note={org}>{project}</Noted>,
            ">Waiting": ({ waiting }) => waiting,
            ">Tier": ({ tier }) => tier,
            ">Org's use": ({ org_use, org_weight }) => (
              <Noted note={`weight ${org_weight}`}>{number(org_use, 2)}</Noted>
            ),
            ">Project's use": ({ project_use, project_weight }) => (
              <Noted note={`weight ${project_weight}`}>{number(project_use, 2)}</Noted>
            ),
          }}
          empty={["No project has work waiting"]}
        />
      </Section>
    </Page>
  );
}
