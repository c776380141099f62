import { useParams } from "react-router";
import { useGet } from "../../api/queries";
import { ActionButton } from "../../parts/actions";
import { Page } from "../../parts/layout";
import { Loaded } from "../../parts/states";
import { Caveats, Status } from "../../parts/values";
import { Details, Progress, size } from "../allocations/shared";
import { forceRelease } from "./Allocations";

export default function Allocation() {
  const query = useGet("admin/allocations/{id}", { id: useParams().id! });
  const of = query.data;
  const release = of && forceRelease(of);
  return (
    <Page
      title={of?.name ?? "Allocation"}
      about={of && size(of)}
      back={["/admin/allocations", "All allocations"]}
      badge={
        of && (
          <>
            <Status of={of.status} />
            <Caveats of={of} />
          </>
        )
      }
      actions={release && <ActionButton does={release} />}
    >
      <Loaded query={query}>
        {(of) => (
          <>
            <Progress of={of} />
            <Details of={of} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
