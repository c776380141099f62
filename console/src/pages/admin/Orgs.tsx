import { Link } from "react-router";
import { useWho } from "../../frame/who";
import { TextFilter, useFilter } from "../../parts/filters";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { When } from "../../parts/values";
import { credit, grant, refund } from "./money";

export default function Orgs() {
  const { operator } = useWho();
  const [search] = useFilter("search");
  return (
    <Page
      title="Orgs"
      about="Each has one balance. Every user has a personal one."
      actions={<TextFilter label="Search orgs" />}
    >
      <Section>
        <List
          path="admin/orgs"
          params={{ search }}
          columns={{
            Name: ({ id, name }) => <Link to={`/admin/orgs/${id}`}>{name}</Link>,
            Kind: ({ personal }) => (personal ? "Personal" : "Team"),
            Created: ({ created_at }) => <When at={created_at} />,
          }}
          actions={
            operator
              ? ({ id, name }) => [name, credit(id, name), grant(id, name), refund(id, name)]
              : undefined
          }
          empty={["No org matches"]}
        />
      </Section>
    </Page>
  );
}
