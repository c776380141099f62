/** Drag over hours to choose them. With the keyboard: arrows move, Shift and arrows stretch, Enter confirms. */
import { type CSSProperties, type KeyboardEvent, type PointerEvent, useRef, useState } from "react";
import { clock, day } from "../../format/time";
import { type Hour, overlap, type Period } from "./week";

interface Props {
  hours: Hour[];
  total: number;
  booked: Period[];
  choose: (period: Period) => void;
}

const MOVES: Record<string, number> = { ArrowUp: -1, ArrowDown: 1, ArrowLeft: -24, ArrowRight: 24 };
const upTo = (length: number) => Array.from({ length }, (_, place) => place);

function placeAt({ clientX, clientY }: PointerEvent): number | null {
  const cell = document.elementFromPoint(clientX, clientY)?.closest<HTMLElement>("[data-place]");
  return cell ? Number(cell.dataset.place) : null;
}

export function Grid({ hours, total, booked, choose }: Props) {
  const table = useRef<HTMLTableElement>(null);
  const first = Math.max(
    hours.findIndex(({ free }) => free !== null),
    0,
  );
  const [cursor, setCursor] = useState<number | null>(null);
  const [anchor, setAnchor] = useState<number | null>(null);
  const at = Math.max(cursor ?? first, first);
  const [low, high] = [Math.min(anchor ?? at, at), Math.max(anchor ?? at, at)];
  const confirm = () => {
    setAnchor(null);
    if (hours[high]!.free !== null) choose({ start: hours[low]!.start, end: hours[high]!.end });
  };
  const begin = (event: PointerEvent) => {
    const place = placeAt(event);
    if (place === null || place < first || event.button) return;
    event.currentTarget.setPointerCapture(event.pointerId);
    setAnchor(place);
    setCursor(place);
  };
  const drag = (event: PointerEvent) => {
    if (event.currentTarget.hasPointerCapture(event.pointerId)) setCursor(placeAt(event) ?? at);
  };
  const press = (event: KeyboardEvent) => {
    const move = MOVES[event.key];
    if (move) {
      const next = Math.min(Math.max(at + move, first), hours.length - 1);
      setAnchor(event.shiftKey ? (anchor ?? at) : null);
      setCursor(next);
      table.current!.querySelector<HTMLElement>(`[data-place="${next}"]`)!.focus();
    } else if (event.key === "Enter" || event.key === " ") confirm();
    else if (event.key === "Escape") setAnchor(null);
    else return;
    event.preventDefault();
  };
  const cell = (place: number) => {
    const hour = hours[place]!;
    const mine = hour.end > hour.start && booked.some((each) => overlap(each, hour));
    const state = hour.free === null ? "cannot be booked" : `${hour.free} free`;
    return (
      <td
        key={place}
        data-place={place}
        data-mine={mine}
        data-tone={hour.free === null ? undefined : hour.free ? "good" : "bad"}
        style={{ "--share": `${hour.free ? 15 + (85 * hour.free) / total : 100}%` } as CSSProperties}
        tabIndex={place === at ? 0 : -1}
        aria-selected={anchor !== null && low <= place && place <= high}
        aria-disabled={hour.free === null}
        aria-label={`${day(hour.start)}, ${clock(hour.start)}: ${state}${mine ? ", your booking" : ""}`}
      >
        {hour.free}
      </td>
    );
  };
  return (
    <table
      ref={table}
      className="week"
      role="grid"
      aria-label="Free GPUs by hour"
      aria-multiselectable
      onPointerDown={begin}
      onPointerMove={drag}
      onPointerUp={(event) => event.currentTarget.hasPointerCapture(event.pointerId) && confirm()}
      onPointerCancel={() => setAnchor(null)}
      onKeyDown={press}
    >
      <thead>
        <tr>
          <th>
            <span className="unseen">Hour</span>
          </th>
          {upTo(7).map((days) => (
            <th key={days} scope="col">
              {day(hours[days * 24 + 12]!.start)}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {upTo(24).map((hour) => (
          <tr key={hour}>
            <th scope="row">{clock(new Date(2001, 0, 1, hour))}</th>
            {upTo(7).map((days) => cell(days * 24 + hour))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
