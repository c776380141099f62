import { Checkbox, TextInput } from "@mantine/core";
import { api } from "../../api/client";
import type { Schemas } from "../../api/types";
import { period } from "../../format/time";
import { action, ActionButton } from "../../parts/actions";
import { DateField, ReasonField } from "../../parts/fields";
import { Page, Section } from "../../parts/layout";
import { List } from "../../parts/tables";
import { bookingColumns, toCome, useBookingFilter } from "../calendar/Bookings";

const cancel = ({ id, name }: Schemas["Reservation"]) =>
  action({
    label: "Cancel the booking",
    danger: true,
    title: `Cancel ${name}?`,
    text: "All its times that are left are cancelled, and work that runs on it ends.",
    fields: <ReasonField description="Its owner sees it." data-autofocus />,
    run: (form) => api.post("admin/reservations/{id}/cancel", { id }, { reason: form.text("reason") }),
  });

const plan = action({
  label: "Plan maintenance",
  title: "Plan maintenance",
  fields: (
    <>
      <TextInput name="node" label="Node" required autoComplete="off" data-autofocus />
      <div className="pair">
        <DateField name="start" type="datetime-local" label="Start" required />
        <DateField name="end" type="datetime-local" label="End" required />
      </div>
      <ReasonField />
      <Checkbox
        name="force"
        label="Even if work or bookings are in the way"
        description="Work is given an end, and bookings are cut short or refunded."
      />
    </>
  ),
  run: (form) =>
    api.post(
      "admin/maintenance-windows",
      {},
      {
        node: form.text("node"),
        start: form.instant("start")!,
        end: form.instant("end")!,
        reason: form.text("reason"),
        force: form.checked("force"),
      },
    ),
});

const callOff = ({ id, node_name }: Schemas["MaintenanceWindow"]) =>
  action({
    label: "Call off",
    danger: true,
    title: `Call off the maintenance of ${node_name}?`,
    text: "That time can be sold again.",
    run: () => api.delete("admin/maintenance-windows/{id}", { id }),
  });

export default function Bookings() {
  const [status, filter] = useBookingFilter();
  return (
    <Page title="All bookings">
      <Section title="Bookings" actions={filter}>
        <List
          path="admin/reservations"
          params={{ status }}
          columns={bookingColumns}
          actions={(of) => [of.name, toCome(of).length > 0 && cancel(of)]}
          empty={["No bookings"]}
        />
      </Section>
      <Section
        title="Maintenance"
        about="Nothing is placed on a node during its window."
        actions={<ActionButton does={plan} />}
      >
        <List
          path="admin/maintenance-windows"
          params={{}}
          columns={{
            Node: ({ node_name }) => node_name,
            When: ({ start, end }) => period(start, end),
            Reason: ({ reason }) => reason,
          }}
          actions={(each) => [each.node_name, callOff(each)]}
          empty={["None is planned"]}
        />
      </Section>
    </Page>
  );
}
