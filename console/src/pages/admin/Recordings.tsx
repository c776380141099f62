import { Link } from "react-router";
import { download } from "../../api/client";
import type { Schemas } from "../../api/types";
import { bytes } from "../../format/amounts";
import { span } from "../../format/time";
import { action } from "../../parts/actions";
import { TextFilter, useFilter } from "../../parts/filters";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { When } from "../../parts/values";

export const save = ({ id }: Schemas["Recording"]) =>
  action({ label: "Download", run: () => download("admin/recordings/{id}/download", { id }, `${id}.cast`) });

export default function Recordings() {
  const params = { user: useFilter("user")[0], allocation: useFilter("allocation")[0] };
  return (
    <Page
      title="Recordings"
      about="What recorded terminals showed. Each playback is audited."
      actions={
        <>
          <TextFilter name="user" label="Username" />
          <TextFilter name="allocation" label="Allocation's id" />
        </>
      }
    >
      <Section>
        <List
          path="admin/recordings"
          params={params}
          columns={{
            Allocation: ({ id, allocation_name }) => (
              <Link to={`/admin/recordings/${id}`}>{allocation_name}</Link>
            ),
            Who: ({ username }) => username,
            Started: ({ started_at }) => <When at={started_at} />,
            ">Length": ({ started_at, ended_at }) =>
              ended_at ? span((Date.parse(ended_at) - Date.parse(started_at)) / 1000) : "Still open",
            ">Size": ({ size_bytes }) => bytes(size_bytes),
          }}
          actions={(each) => [each.allocation_name, save(each)]}
          empty={[
            "No recordings",
            <>
              Terminals are recorded where a <Link to="/admin/policies?search=record">policy</Link> says so.
            </>,
          ]}
        />
      </Section>
    </Page>
  );
}
