import { Button } from "@mantine/core";
import { Download, SquareTerminal } from "lucide-react";
import { lazy, Suspense, useState } from "react";
import { useParams } from "react-router";
import { api, download } from "../../api/client";
import { useGet } from "../../api/queries";
import { moment } from "../../format/time";
import { useWho } from "../../frame/who";
import { action, ActionButton } from "../../parts/actions";
import { useFilter } from "../../parts/filters";
import { Page, Section } from "../../parts/layout";
import { Loaded, Loading } from "../../parts/states";
import { Caveats, Status } from "../../parts/values";
import { extend, ofSlice, release } from "./actions";
import { Ports, Ssh } from "./Connect";
import { Logs } from "./Logs";
import { Metrics } from "./Metrics";
import { Details, type Of, Progress, size } from "./shared";

const Terminal = lazy(() => import("./Terminal"));

function Shell({ of }: Of) {
  const [open, setOpen] = useFilter("terminal");
  if (of.simulated)
    return (
      <Section
        title="Terminal"
        about="A simulated node runs nothing, so it has no terminal, logs or charts."
      />
    );
  const toggle = (
    <Button
      variant={open ? "default" : "filled"}
      leftSection={<SquareTerminal size={16} />}
      onClick={() => setOpen(open ? "" : "open")}
    >
      {open ? "Hide the terminal" : "Open a terminal"}
    </Button>
  );
  const serial = !open && of.shape === "gpu_slice" && (
    <Button variant="default" onClick={() => setOpen("console")}>
      Serial console
    </Button>
  );
  return (
    <Section
      title="Terminal"
      about={open ? "Ctrl+Shift+Y moves the keyboard out of it." : "A shell inside it, here in the browser."}
      actions={
        <>
          {toggle}
          {serial}
        </>
      }
    >
      {open && (
        <Suspense fallback={<Loading />}>
          <Terminal key={of.id} id={of.id} serial={open === "console"} />
        </Suspense>
      )}
    </Section>
  );
}

function KeptFiles({ of }: Of) {
  if (!of.files_kept_until) return null;
  const save = action({
    label: "Download",
    icon: <Download size={16} />,
    run: () => download("allocations/{id}/files/archive", { id: of.id }, `${of.name}.tar`),
  });
  const erase = action({
    label: "Delete",
    danger: true,
    title: `Delete the home folder of ${of.name}?`,
    text: "Its files are lost.",
    run: () => api.delete("allocations/{id}/files", { id: of.id }),
    done: "Deleted.",
  });
  return (
    <Section
      title="Its home folder"
      about={`It is kept until ${moment(of.files_kept_until)}.`}
      actions={[save, erase].map((each) => (
        <ActionButton key={each.label} does={each} />
      ))}
    />
  );
}

export default function Allocation() {
  // A pull's progress makes no event.
  const [pulling, setPulling] = useState(false);
  const query = useGet("allocations/{id}", { id: useParams().id! }, { every: pulling ? 2 : 30 });
  if (pulling !== (query.data?.status === "provisioning")) setPulling(!pulling);
  const { controls, is } = useWho();
  const of = query.data;
  const mine = !!of && controls(of);
  const usable = mine && of.status === "active";
  const offered = mine ? [extend(of), ...ofSlice(of), release(of)] : [];
  return (
    <Page
      title={of?.name ?? "Allocation"}
      about={of && size(of)}
      back={["/allocations", "Allocations"]}
      badge={
        of && (
          <>
            <Status of={of.status} />
            <Caveats of={of} />
          </>
        )
      }
      actions={offered.map((each) => each && <ActionButton key={each.label} does={each} />)}
    >
      <Loaded query={query}>
        {(of) => (
          <>
            <Progress of={of} />
            {usable && <Shell of={of} />}
            {of.started_at && !of.simulated && (
              <>
                {(of.command ?? of.entrypoint) && <Logs key={`${of.id} ${of.attempts}`} of={of} />}
                <Metrics of={of} />
              </>
            )}
            {is("member") && of.status === "active" && !of.simulated && (
              <div className="columns">
                {mine && <Ssh of={of} />}
                <Ports of={of} />
              </div>
            )}
            {mine && <KeptFiles of={of} />}
            <Details of={of} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
