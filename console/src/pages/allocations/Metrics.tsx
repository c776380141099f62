import { useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { mebibytes, number } from "../../format/amounts";
import { clock, moment } from "../../format/time";
import { Chart } from "../../parts/Chart";
import { Section } from "../../parts/layout";
import { Empty, Loaded } from "../../parts/states";
import type { Of } from "./shared";

type Sample = Schemas["MetricSample"];

function Charts({ samples, step, cpu_millis, memory_mib }: Schemas["AllocationMetrics"]) {
  const label = samples.length * step > 43_200 ? moment : clock;
  const points = (read: (sample: Sample) => number | null | undefined) =>
    samples.map((sample) => ({ label: label(sample.at), value: read(sample) ?? null }));
  const gpus = [...new Set(samples.flatMap((sample) => sample.gpus.map(({ id }) => id)))];
  return (
    <div className="columns">
      <Chart
        label="CPUs in use"
        points={points((sample) => sample.cpu_millis)}
        limit={cpu_millis}
        format={(millis) => number(millis / 1000, 2)}
      />
      <Chart
        label="Memory"
        points={points((sample) => sample.memory_mib)}
        limit={memory_mib}
        format={mebibytes}
      />
      {gpus.flatMap((id, place) => {
        const gpu = (sample: Sample) => sample.gpus.find((each) => each.id === id);
        return [
          <Chart
            key={id}
            label={`GPU ${place} load`}
            points={points((sample) => gpu(sample)?.utilization_percent)}
            limit={100}
            format={(percent) => `${number(percent, 0)}%`}
          />,
          <Chart
            key={`${id} memory`}
            label={`GPU ${place} memory`}
            points={points((sample) => gpu(sample)?.memory_used_mib)}
            format={mebibytes}
          />,
        ];
      })}
    </div>
  );
}

export function Metrics({ of }: Of) {
  const running = of.status === "active";
  const query = useGet("allocations/{id}/metrics", { id: of.id }, { every: running ? 5 : 300 });
  const samples = query.data?.samples ?? [];
  const blind = of.gpus > 0 && samples.length > 0 && samples.every(({ gpus }) => !gpus.length);
  return (
    <Section title="Use" about={blind && "Its node reports no figures for these GPUs."}>
      <Loaded query={query}>
        {(metrics) =>
          samples.length ? (
            <Charts {...metrics} />
          ) : (
            <Empty
              title={running ? "The first figures come in a few seconds" : "It ended before it was measured"}
            />
          )
        }
      </Loaded>
    </Section>
  );
}
