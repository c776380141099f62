import { useParams } from "react-router";
import { useGet } from "../../api/queries";
import { funds, money, number } from "../../format/amounts";
import { words } from "../../format/text";
import { useWho } from "../../frame/who";
import { ActionButton } from "../../parts/actions";
import { Figure, Page, Section } from "../../parts/layout";
import { Loaded } from "../../parts/states";
import { List } from "../../parts/tables";
import { When } from "../../parts/values";
import { ledgerColumns } from "../billing/Records";
import { Members } from "../settings/Members";
import { changeTerms, correct, credit, grant, refund } from "./money";

function Money({ id }: { id: string }) {
  const balance = useGet("admin/orgs/{id}/balance", { id });
  const terms = useGet("admin/orgs/{id}/terms", { id }).data;
  return (
    <>
      <Loaded query={balance}>
        {({ available, held, currency }) => (
          <div className="figures">
            <Figure label="Available">{funds(available, currency)}</Figure>
            <Figure label="Held">{money(held, currency)}</Figure>
            {terms && (
              <Figure label="Credit limit" note={words(terms.mode)}>
                {money(terms.credit_limit, currency)}
              </Figure>
            )}
            {terms && <Figure label="Discount">{number(terms.discount_percent, 2)}%</Figure>}
          </div>
        )}
      </Loaded>
      <Section title="Ledger" actions={terms && <ActionButton does={changeTerms(terms)} />}>
        <List
          path="admin/orgs/{id}/ledger"
          params={{ id, page_size: 10 }}
          columns={ledgerColumns}
          actions={(entry) => [entry.description, entry.kind === "credit" && correct(entry)]}
          empty={["No money has moved yet"]}
        />
      </Section>
    </>
  );
}

export default function Org() {
  const query = useGet("admin/orgs/{id}", { id: useParams().id! });
  const { operator } = useWho();
  const of = query.data;
  const actions =
    of &&
    operator &&
    [refund, grant, credit].map((make, place) => <ActionButton key={place} does={make(of.id, of.name)} />);
  return (
    <Page
      title={of?.name ?? "Org"}
      about={of?.personal && "A personal org"}
      back={["/admin/orgs", "Orgs"]}
      actions={actions}
    >
      <Loaded query={query}>
        {({ id }) => (
          <>
            {operator && <Money id={id} />}
            <div className="columns">
              <Members of="admin/orgs" id={id} role={operator ? "owner" : null} />
              <Section title="Projects">
                <List
                  path="admin/orgs/{id}/projects"
                  params={{ id }}
                  columns={{
                    Name: ({ name }) => name,
                    Created: ({ created_at }) => <When at={created_at} />,
                  }}
                  empty={["No projects"]}
                />
              </Section>
            </div>
          </>
        )}
      </Loaded>
    </Page>
  );
}
