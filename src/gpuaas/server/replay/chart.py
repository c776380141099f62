"""One SVG image of some schedules: GPUs in use, jobs waiting, and waits by size."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpuaas.server.replay.chart_file import MARK
from gpuaas.server.replay.model import Workload
from gpuaas.server.replay.report import Report, figures, grouped, time_in_words
from gpuaas.server.replay.schedule import Schedule, Steps
from gpuaas.server.replay.svg import INK, MUTED, round_step, rule, shape, text, time_ticks, words

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b3fa0", "#8c564b", "#8a9a00")
"""Okabe and Ito's come first, which the colour-blind can tell apart."""
_WIDTH, _MARGIN, _LEFT, _RIGHT = 1000, 28, 100, 900
_PLOT_HEIGHT = 190
_INTERVALS = 400
_MOST_SIZES = 8


@dataclass(frozen=True)
class _Series:
    schedule: Schedule
    report: Report
    colour: str


@dataclass(frozen=True)
class _Period:
    start: float
    end: float
    dated: bool

    def x(self, time: float) -> float:
        return _LEFT + (time - self.start) / (self.end - self.start) * (_RIGHT - _LEFT)

    def sampled(self, steps: Steps) -> tuple[list[float], list[float]]:
        """The mean and the peak in each interval, so that the image's size does not grow with the trace's."""
        means, peaks, scale = [0.0] * _INTERVALS, [0.0] * _INTERVALS, _INTERVALS / (self.end - self.start)
        for (since, level), (until, _) in itertools.pairwise(steps):
            left, right = (since - self.start) * scale, (until - self.start) * scale
            for at in range(int(left), min(math.ceil(right), _INTERVALS)):
                means[at] += level * (min(right, at + 1) - max(left, at))
                peaks[at] = max(peaks[at], level)
        return means, peaks


def draw(workload: Workload, schedules: Sequence[Schedule], reports: Sequence[Report]) -> str:
    """At least one of the schedules must have a job."""
    colours = iter(_COLOURS)
    series = [
        _Series(schedule, report, next(colours) if schedule.setup else INK)
        for schedule, report in zip(schedules, reports, strict=True)
    ]
    runs = [run for schedule in schedules for run in schedule.runs]
    start = min(run.job.arrival for run in runs)
    period = _Period(start, max(start + 1, *(run.end for run in runs)), workload.dated)
    title = f"Replay of {workload.name if len(workload.name) <= 60 else workload.name[:59] + '…'}"
    in_use = [period.sampled(each.gpus_in_use())[0] for each in schedules]
    waiting = [period.sampled(each.jobs_waiting())[1] for each in schedules]
    capacities = {each.setup.gpus for each in schedules if each.setup}
    panels = [
        _legend(title, series),
        _over_time("GPUs in use", "mean", period, series, in_use, capacities),
        _over_time("Jobs waiting", "peak", period, series, waiting, set()),
        _waits_by_size(series),
    ]
    *tops, height = itertools.accumulate((height for _, height in panels), initial=0)
    body = [
        shape("title", words(title)),
        shape("rect", width="100%", height="100%", fill="#fff"),
        *(
            shape("g", "\n".join(parts), transform=f"translate(0 {top})")
            for (parts, _), top in zip(panels, tops, strict=True)
        ),
    ]
    image = shape(
        "svg",
        "\n".join(body),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_WIDTH} {height}",
        width=_WIDTH,
        height=height,
        role="img",
        font_family="system-ui, Helvetica, Arial, sans-serif",
        font_size=12,
    )
    return f"{MARK}\n{image}\n"


def _legend(title: str, series: Sequence[_Series]) -> tuple[list[str], int]:
    parts = [text(_MARGIN, 42, title, INK, font_size=20, font_weight=600)]
    names = ("Jobs", "Skipped", "Mean wait", "p95 wait", "Use", "GPU-hours", "Revenue")
    rights = (300, 380, 480, 580, 660, 770, _RIGHT)
    parts.append(text(_MARGIN, 72, "Nodes x GPUs, and policy"))
    parts += [text(x, 72, name, text_anchor="end") for x, name in zip(rights, names, strict=True)]
    for row, each in enumerate(series):
        y, report, overall = 94 + 20 * row, each.report, each.report.overall
        values = (
            *(f"{overall.jobs:,}", f"{sum(report.skipped.values()):,}"),
            *(time_in_words(overall.mean_wait), time_in_words(overall.p95_wait)),
            *("-" if report.use is None else f"{report.use:.1%}", f"{overall.gpu_hours:,.1f}"),
            f"{overall.revenue:,.2f}",
        )
        parts.append(shape("rect", x=_MARGIN, y=y - 10, width=12, height=12, rx=2, fill=each.colour))
        parts.append(text(_MARGIN + 20, y, report.label, INK, font_weight=600))
        parts += [text(x, y, value, INK, text_anchor="end") for x, value in zip(rights, values, strict=True)]
    return parts, 94 + 20 * len(series)


def _heading(name: str, remark: str) -> str:
    spans = shape("tspan", words(name), fill=INK, font_size=15, font_weight=600)
    return shape("text", spans + shape("tspan", words(remark), dx=10, fill=MUTED), x=_MARGIN, y=24)


def _over_time(
    name: str,
    sampling: str,
    period: _Period,
    series: Sequence[_Series],
    levels: Sequence[Sequence[float]],
    capacities: set[int],
) -> tuple[list[str], int]:
    highest = max(1, *capacities, *map(max, levels))
    step, base = round_step(highest / 5), 44 + _PLOT_HEIGHT
    top = step * math.ceil(round(highest / step, 6))

    def y(level: float) -> float:
        return base - level / top * _PLOT_HEIGHT

    seconds = (period.end - period.start) / _INTERVALS
    interval = time_in_words(seconds) if seconds >= 1 else f"{seconds:.2g} s"
    clock = "times are UTC" if period.dated else "time is since the first arrival"
    parts = [_heading(name, f"the {sampling} of each {interval}; {clock}")]
    for level in range(0, top + 1, step):
        parts.append(rule(_LEFT, y(level), _RIGHT, y(level)))
        parts.append(text(_LEFT - 10, y(level) + 4, f"{level:,}", text_anchor="end"))
    for time, label in time_ticks(period.start, period.end, dated=period.dated):
        parts.append(rule(period.x(time), base, period.x(time), base + 5, MUTED))
        parts.append(text(period.x(time), base + 20, label, text_anchor="middle"))
    for each, values in reversed(list(zip(series, levels, strict=True))):
        outline = " ".join(_outline([round(y(value), 1) for value in values]))
        area, line = f"M{_LEFT} {base} {outline} V{base}Z", f"M{_LEFT} {y(values[0]):.1f} {outline}"
        parts.append(
            shape("path", d=area, fill=each.colour, fill_opacity="0.15" if len(series) == 1 else "0.04")
        )
        parts.append(
            shape("path", d=line, fill="none", stroke=each.colour, stroke_width=1.3, stroke_linejoin="round")
        )
    label_y = -math.inf
    for gpus in sorted(capacities, reverse=True):
        owners = [each.colour for each in series if each.report.gpus == gpus]
        colour, label_y = owners[0] if len(owners) == 1 else MUTED, max(y(gpus) + 4, label_y + 13)
        parts.append(rule(_LEFT, y(gpus), _RIGHT, y(gpus), colour, stroke_dasharray="5 4"))
        parts.append(text(_RIGHT + 8, label_y, f"fleet of {gpus:,}", colour))
    return [*parts, rule(_LEFT, base, _RIGHT, base, MUTED)], base + 40


def _outline(heights: Sequence[float]) -> Iterator[str]:
    passed = 0
    for height, same in itertools.groupby(heights):
        passed += len(list(same))
        yield f"V{height} H{_LEFT + passed * (_RIGHT - _LEFT) / _INTERVALS:g}"


def _size_classes(sizes: set[int]) -> dict[int, str]:
    """A name for each size, from the smallest. Where there are many, those up to each power of two share one."""
    names: dict[int, str] = {}
    for _, members in itertools.groupby(
        sorted(sizes), lambda gpus: (gpus - 1).bit_length() if len(sizes) > _MOST_SIZES else gpus
    ):
        least, *others = alike = list(members)
        name = f"{least}-{others[-1]} GPUs" if others else f"{least} GPU{'s' * (least > 1)}"
        names |= dict.fromkeys(alike, name)
    return names


def _waits_by_size(series: Sequence[_Series]) -> tuple[list[str], int]:
    classes = _size_classes({gpus for each in series for gpus in each.report.by_size})
    found = [
        {
            name: figures(runs)
            for name, runs in grouped(each.schedule.runs, lambda job: classes[job.gpus]).items()
        }
        for each in series
    ]
    longest = max(1, *(max(one.mean_wait or 0, one.p95_wait or 0) for each in found for one in each.values()))
    scale, y = (_RIGHT - 240 - _LEFT) / longest, 44
    parts = []
    for name in dict.fromkeys(classes.values()):
        parts.append(text(_LEFT - 10, y + 11, name, INK, text_anchor="end"))
        for each, by_class in zip(series, found, strict=True):
            if (one := by_class.get(name)) is None:
                parts.append(text(_LEFT + 8, y + 11, "skipped", each.colour))
            else:
                mean, p95 = (one.mean_wait or 0) * scale, (one.p95_wait or 0) * scale
                parts.append(
                    shape("rect", x=_LEFT, y=y, width=p95, height=14, fill=each.colour, opacity="0.25")
                )
                parts.append(shape("rect", x=_LEFT, y=y, width=max(mean, 2), height=14, fill=each.colour))
                label = f"{time_in_words(one.mean_wait)}, p95 {time_in_words(one.p95_wait)}"
                whose = f" in {each.report.label}" if len(series) > 1 else ""
                jobs = shape("tspan", f"{one.jobs:,} job{'s' * (one.jobs > 1)}{whose}", dx=8, fill=MUTED)
                parts.append(shape("text", label + jobs, x=_LEFT + max(mean, p95) + 8, y=y + 11, fill=INK))
            y += 17
        y += 10
    heading = _heading("Wait by job size", "the mean and, paler, the 95th percentile")
    return [heading, *parts, rule(_LEFT, 40, _LEFT, y - 9, MUTED)], y + 16
