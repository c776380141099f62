import "asciinema-player/dist/bundle/asciinema-player.css";
import { useQuery } from "@tanstack/react-query";
import { create } from "asciinema-player";
import { useEffect, useRef } from "react";
import { useParams } from "react-router";
import { address, send } from "../../api/client";
import { useGet } from "../../api/queries";
import { moment } from "../../format/time";
import { ActionButton } from "../../parts/actions";
import { Page, Section } from "../../parts/layout";
import { Loaded, Notice } from "../../parts/states";
import { save } from "./Recordings";

function Player({ data }: { data: string }) {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const player = create({ data }, box.current!, { idleTimeLimit: 2, autoPlay: true, controls: true });
    return () => player.dispose();
  }, [data]);
  return <div ref={box} role="group" aria-label="Player" />;
}

function Cast({ id }: { id: string }) {
  const cast = useQuery({
    queryKey: ["cast", id],
    queryFn: async () =>
      (await send(address("get", "admin/recordings/{id}/download", { id }), {}, "")).text(),
    // Each read is audited, and would start the player again.
    staleTime: "static",
    gcTime: 0,
  });
  return <Loaded query={cast}>{(data) => <Player data={data} />}</Loaded>;
}

export default function Recording() {
  const query = useGet("admin/recordings/{id}", { id: useParams().id! });
  const of = query.data;
  return (
    <Page
      title={of ? `${of.username} in ${of.allocation_name}` : "Recording"}
      about={of && `From ${moment(of.started_at)}. Pauses are cut to two seconds.`}
      back={["/admin/recordings", "Recordings"]}
      actions={of && <ActionButton does={save(of)} />}
    >
      <Loaded query={query}>
        {({ id, truncated }) => (
          <Section>
            {truncated && <Notice tone="warn">It reached its size limit, so its end is missing.</Notice>}
            <Cast id={id} />
          </Section>
        )}
      </Loaded>
    </Page>
  );
}
