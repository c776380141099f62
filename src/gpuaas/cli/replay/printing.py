"""The reports as tables, as one JSON object, or as CSV with a row for each replay, size and tenant."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from decimal import Decimal
from typing import NamedTuple

from gpuaas.cli.output import Columns, Format, note, printable, show, show_all
from gpuaas.server.replay.model import Setup, Skip, Workload
from gpuaas.server.replay.report import USUAL_RATE, Figures, Report, time_in_words
from gpuaas.wire.money import from_micros, to_micros

_MOST_TENANTS = 20
_SKIPS = {
    Skip.NO_GPUS: "without GPUs",
    Skip.NEVER_SCHEDULED: "never scheduled",
    Skip.TOO_LARGE: "too large for the fleet",
    Skip.UNEVEN: "larger than a node and not whole nodes",
    Skip.TOTALS: "row of totals",
}


class _Part(NamedTuple):
    name: object
    label: str
    figures: Figures


_WAITS: Columns = {
    "replay": lambda part: part.label,
    "jobs": lambda part: part.figures.jobs,
    "mean_wait": lambda part: time_in_words(part.figures.mean_wait),
    "median": lambda part: time_in_words(part.figures.median_wait),
    "p95": lambda part: time_in_words(part.figures.p95_wait),
    "longest": lambda part: time_in_words(part.figures.longest_wait),
}
_TOTALS: Columns = {
    "replay": lambda report: report.label,
    "jobs": lambda report: report.overall.jobs,
    "skipped": lambda report: sum(report.skipped.values()),
    "span": lambda report: time_in_words(report.span_seconds),
    "use": lambda report: None if report.use is None else f"{report.use:.1%}",
    "peak_gpus": lambda report: report.peak_gpus,
    "gpu_hours": lambda report: f"{report.overall.gpu_hours:.2f}",
    "revenue": lambda report: report.overall.revenue,
}


def print_reports(
    workload: Workload, setup: Setup, price: Decimal | None, reports: Sequence[Report], output: Format
) -> None:
    """`setup` is any one of those replayed, for what they all share."""
    if output is Format.JSON:
        settings = {"cleanup_seconds": setup.cleanup_seconds, "half_life_seconds": setup.half_life_seconds}
        show({"source": printable(workload.name), **settings, "price": price, "replays": reports}, output)
    elif output is Format.CSV:
        show_all((row for report in reports for row in _csv_rows(report)), output, {})
    else:
        gap = time_in_words(setup.cleanup_seconds)
        print(
            printable(f"{workload.name}, with {gap} of clean-up, at {_prices(workload, price)}"), end="\n\n"
        )
        _print_tables(reports)


def _prices(workload: Workload, price: Decimal | None) -> str:
    priced = {job.hourly_rate is not None for job in workload.jobs}
    if price is not None or priced == {False}:
        return f"{USUAL_RATE if price is None else from_micros(to_micros(price))} per GPU-hour"
    return "each job's own price" + (f" or else {USUAL_RATE}" if False in priced else "")


def _print_tables(reports: Sequence[Report]) -> None:
    show_all(reports, Format.TABLE, _TOTALS)
    remarks = {report.label: remark for report in reports if (remark := _remark(report))}
    if len(remarks) == len(reports) and len(alike := set(remarks.values())) == 1:
        print(f"\n{alike.pop()}")
    elif remarks:
        print("", *(f"{label}: {remark}" for label, remark in remarks.items()), sep="\n")
    sizes = sorted({gpus for report in reports for gpus in report.by_size})
    parts = [_Part("all", each.label, each.overall) for each in reports]
    parts += [_Part(n, each.label, each.by_size[n]) for n in sizes for each in reports if n in each.by_size]
    _print_waits("gpus", parts)
    hours: Counter[str] = Counter()
    for report in reports:
        hours.update({name: round(figures.gpu_hours * 1000) for name, figures in report.by_tenant.items()})
    if tenants := sorted(name for name, _ in hours.most_common(_MOST_TENANTS)):
        parts = [
            _Part(t, each.label, each.by_tenant[t])
            for t in tenants
            for each in reports
            if t in each.by_tenant
        ]
        _print_waits("tenant", parts)
    if len(hours) > len(tenants):
        note(f"These are the {len(tenants)} of {len(hours)} tenants that used most. For all, give -o csv.")


def _remark(report: Report) -> str:
    skips = ", ".join(f"{count} {_SKIPS[Skip(reason)]}" for reason, count in report.skipped.items())
    cuts = report.cut_at_limit and f"Cut at their limit: {report.cut_at_limit}."
    return " ".join(filter(None, (skips and f"Skipped: {skips}.", cuts or "")))


def _print_waits(heading: str, parts: Sequence[_Part]) -> None:
    print()
    show_all(parts, Format.TABLE, {heading: lambda part: part.name, **_WAITS})


def _csv_rows(report: Report) -> Iterator[dict[str, object]]:
    replay = {name: getattr(report, name) for name in ("label", "policy", "nodes", "gpus")}
    whole = {name: getattr(report, name) for name in ("span_seconds", "use", "peak_gpus", "cut_at_limit")}
    whole |= {f"skipped_{reason}": report.skipped.get(reason, 0) for reason in Skip}
    yield {**replay, "by": "all", "group": None, **asdict(report.overall), **whole}
    for by, groups in (("size", report.by_size), ("tenant", report.by_tenant)):
        for group, figures in groups.items():
            yield {**replay, "by": by, "group": group, **asdict(figures), **dict.fromkeys(whole)}
