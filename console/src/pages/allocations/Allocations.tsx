import { Button } from "@mantine/core";
import { Link } from "react-router";
import { useWho } from "../../frame/who";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { extend, release } from "./actions";
import { columns, useFilters } from "./shared";

export default function Allocations() {
  const { controls } = useWho();
  const { params, filters, filtered } = useFilters();
  const launch = (
    <Button component={Link} to="/marketplace">
      Launch
    </Button>
  );
  const hint = (
    <>
      Launch something from the <Link to="/marketplace">marketplace</Link>, or see{" "}
      <Link to="?status=">what ran before</Link>.
    </>
  );
  return (
    <Page title="Allocations" about="The shells and jobs of this project." actions={launch}>
      <Section>
        {filters}
        <List
          path="allocations"
          params={params}
          columns={columns("/allocations")}
          actions={(of) => [of.name, ...(controls(of) ? [extend(of), release(of)] : [])]}
          empty={filtered ? ["No allocation matches"] : ["Nothing is running", hint]}
        />
      </Section>
    </Page>
  );
}
