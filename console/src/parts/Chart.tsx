import { useElementSize } from "@mantine/hooks";
import { type KeyboardEvent, type PointerEvent, useState } from "react";

interface Props {
  label: string;
  /** Evenly spaced. A null value is a gap. */
  points: { label: string; value: number | null }[];
  format: (value: number) => string;
  bars?: boolean;
  /** The top of the scale, where there is a natural one. */
  limit?: number;
  height?: number;
}

const LEFT = 62;
const TOP = 8;

function roundUp(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4, 6, 8, 10].find((each) => each * unit >= value) ?? 10);
}

/** The pointer, or the arrow keys, read out a point. Otherwise the last one is read out. */
export function Chart({ label, points, format, bars, limit = 0, height = 150 }: Props) {
  const { ref, width } = useElementSize<HTMLDivElement>();
  const [picked, setPicked] = useState<number | null>(null);
  const most = Math.max(0, ...points.map(({ value }) => value ?? 0));
  const top = limit > 0 && most <= limit * 1.05 ? limit : roundUp(most || 1);
  const bottom = height - 22;
  const step = Math.max(width - LEFT, 0) / points.length;
  const x = (place: number) => LEFT + step * (place + 0.5);
  const y = (value: number) => bottom - ((bottom - TOP) * Math.min(Math.max(value, 0), top)) / top;
  const pick = (place: number) => setPicked(Math.min(Math.max(place, 0), points.length - 1));
  const at = picked ?? points.length - 1;
  const read = points[at];
  const line = points
    .map(({ value }, place) => {
      if (value === null) return "";
      return `${points[place - 1]?.value == null ? "M" : "L"}${x(place)},${y(value)}h0`;
    })
    .join("");
  const point = (event: PointerEvent) =>
    pick(Math.floor((event.clientX - event.currentTarget.getBoundingClientRect().left - LEFT) / step));
  const press = ({ key }: KeyboardEvent) =>
    pick(at + Number(key === "ArrowRight") - Number(key === "ArrowLeft"));
  return (
    <div ref={ref} className="chart">
      <div className="row apart">
        <strong>{label}</strong>
        <span className="quiet small" aria-live={picked === null ? "off" : "polite"}>
          {read && `${read.label}: ${read.value === null ? "not measured" : format(read.value)}`}
        </span>
      </div>
      <svg
        height={height}
        role="img"
        tabIndex={0}
        aria-label={`${label}. At most ${format(most)}. The arrow keys read each value.`}
        onPointerMove={point}
        onPointerLeave={() => setPicked(null)}
        onKeyDown={press}
        onBlur={() => setPicked(null)}
      >
        {[0, top / 2, top].map((value) => (
          <g key={value}>
            <line x1={LEFT} x2={width} y1={y(value)} y2={y(value)} />
            <text x={LEFT - 8} y={y(value) + 4} textAnchor="end">
              {format(value)}
            </text>
          </g>
        ))}
        <text x={LEFT} y={height - 4}>
          {points[0]?.label}
        </text>
        <text x={width} y={height - 4} textAnchor="end">
          {points.length > 1 && points.at(-1)?.label}
        </text>
        {picked !== null && <line className="picked" x1={x(at)} x2={x(at)} y1={TOP} y2={bottom} />}
        {bars ? (
          points.map(({ value }, place) => {
            const tall = value ? Math.max(bottom - y(value), 1) : 0;
            return (
              <rect
                key={place}
                x={x(place) - step * 0.35}
                y={bottom - tall}
                width={step * 0.7}
                height={tall}
                rx={2}
              />
            );
          })
        ) : (
          <path d={line} />
        )}
      </svg>
    </div>
  );
}
