import { api } from "../../api/client";
import { action, type Offered } from "../../parts/actions";
import { ReasonField } from "../../parts/fields";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { type Allocation, canRelease, columns, useFilters } from "../allocations/shared";

export function forceRelease(of: Allocation): Offered {
  return (
    canRelease(of) &&
    action({
      label: "Force release",
      danger: true,
      title: `Force-release ${of.name}?`,
      text: `This ends ${of.created_by_name}'s work at once. What it has not saved is lost.`,
      fields: <ReasonField description="Its owner sees it, and it goes in the audit log." data-autofocus />,
      run: (form) =>
        api.post("admin/allocations/{id}/force-release", { id: of.id }, { reason: form.text("reason") }),
      done: `${of.name} is being released.`,
    })
  );
}

export default function Allocations() {
  const { params, filters, filtered } = useFilters();
  return (
    <Page title="All allocations">
      <Section>
        {filters}
        <List
          path="admin/allocations"
          params={params}
          columns={columns("/admin/allocations")}
          actions={(of) => [of.name, forceRelease(of)]}
          empty={[filtered ? "No allocation matches" : "Nothing is running"]}
        />
      </Section>
    </Page>
  );
}
