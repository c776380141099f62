"""Measurements over time, in bounded room: the older they are, the more of them one point stands for."""

from collections.abc import Iterable, Sequence
from itertools import groupby, zip_longest

import msgspec

MOST_POINTS = 400
"""A little over an hour of heartbeats."""

_Gpu = tuple[float | None, int | None]


class Point(msgspec.Struct, frozen=True, array_like=True):
    at: int
    """In Unix seconds, of its last measurement."""
    cpu_millis: float | None
    memory_mib: int | None
    gpus: list[_Gpu]
    """Load and memory, in the order of the attempt's GPUs."""
    count: int = 1
    step: int = 0
    """The seconds that it was merged over, if it was."""


_decoder = msgspec.json.Decoder(Point)


def encode(points: Iterable[Point]) -> bytes:
    """One to a line, so that the database can append."""
    return msgspec.json.Encoder().encode_lines(points)


def decode(data: bytes) -> list[Point]:
    return _decoder.decode_lines(data)


def compacted(points: Sequence[Point], finest_step: int) -> list[Point]:
    """The newest stay as they are, and all before them share as much room again."""
    [older], _ = thinned([points[:-MOST_POINTS]], finest_step)
    return [*older, *points[-MOST_POINTS:]]


def thinned(runs: Sequence[Sequence[Point]], finest_step: int) -> tuple[list[list[Point]], int]:
    """Evenly, to `MOST_POINTS` in all, with the step that it took. Points of different runs are never merged."""
    step = max([finest_step, *(point.step for run in runs for point in run)])
    result = [_merged(run, step) if step > finest_step else list(run) for run in runs]
    while sum(map(len, result)) > max(MOST_POINTS, len(runs)):
        step *= 2
        result = [_merged(run, step) for run in result]
    return result, step


def _merged(points: Iterable[Point], step: int) -> list[Point]:
    return [_one(list(group), step) for _, group in groupby(points, lambda point: point.at // step)]


def _one(points: list[Point], step: int) -> Point:
    counts = [point.count for point in points]
    by_gpu = zip_longest(*(point.gpus for point in points), fillvalue=(None, None))
    return Point(
        at=points[-1].at,
        cpu_millis=_mean([point.cpu_millis for point in points], counts),
        memory_mib=_peak(point.memory_mib for point in points),
        gpus=[(_mean([load for load, _ in gpu], counts), _peak(used for _, used in gpu)) for gpu in by_gpu],
        count=sum(counts),
        step=step,
    )


def _mean(values: Sequence[float | None], counts: Sequence[int]) -> float | None:
    known = [(value, count) for value, count in zip(values, counts, strict=True) if value is not None]
    total = sum(count for _, count in known)
    return round(sum(value * count for value, count in known) / total, 2) if total else None


def _peak(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)
