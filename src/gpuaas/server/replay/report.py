"""The figures of a schedule, as `gpuaas replay -o json` prints them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import TypeVar

from gpuaas.server.billing import meters
from gpuaas.server.replay.model import Job
from gpuaas.server.replay.schedule import Run, Schedule
from gpuaas.wire.money import from_micros, to_micros

USUAL_RATE = Decimal("4.50")
"""That of the SKU which `gpuaas up` makes."""
Key = TypeVar("Key", int, str)


@dataclass(frozen=True, kw_only=True)
class Figures:
    """Of some jobs. The waits are whole seconds, and None if there are no jobs."""

    jobs: int
    mean_wait: int | None
    median_wait: int | None
    p95_wait: int | None
    longest_wait: int | None
    gpu_hours: float
    revenue: Decimal


@dataclass(frozen=True, kw_only=True)
class Report:
    """The fleet and its use are None for what really happened, since the fleet may have changed meanwhile."""

    label: str
    policy: str
    nodes: int | None
    gpus: int | None
    skipped: dict[str, int]
    cut_at_limit: int
    span_seconds: int
    """From the first arrival to the last end."""
    use: float | None
    peak_gpus: int
    overall: Figures
    by_size: dict[int, Figures]
    by_tenant: dict[str, Figures]
    """Empty unless there are several."""


def report(schedule: Schedule, price: Decimal | None = None) -> Report:
    """`price` takes the place of the jobs' own."""
    runs, setup = schedule.runs, schedule.setup
    span = max(run.end for run in runs) - min(run.job.arrival for run in runs) if runs else 0
    tenants = grouped(runs, lambda job: job.tenant)
    return Report(
        label=schedule.label,
        policy=setup.policy if setup else "actual",
        nodes=len(setup.gpus_by_node) if setup else None,
        gpus=setup.gpus if setup else None,
        skipped={reason.value: count for reason, count in sorted(schedule.skipped.items())},
        cut_at_limit=sum(run.seconds < run.job.seconds for run in runs),
        span_seconds=round(span),
        use=round(_gpu_seconds(runs) / (setup.gpus * span), 4) if setup and span else None,
        peak_gpus=max((level for _, level in schedule.gpus_in_use()), default=0),
        overall=figures(runs, price),
        by_size={gpus: figures(each, price) for gpus, each in grouped(runs, lambda job: job.gpus).items()},
        by_tenant={name: figures(each, price) for name, each in tenants.items() if len(tenants) > 1},
    )


def grouped(runs: Iterable[Run], key: Callable[[Job], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run.job)].append(run)
    return {name: groups[name] for name in sorted(groups)}


def figures(runs: Sequence[Run], price: Decimal | None = None) -> Figures:
    waits = sorted(run.wait for run in runs)
    return Figures(
        jobs=len(runs),
        mean_wait=round(statistics.fmean(waits)) if waits else None,
        median_wait=round(statistics.median(waits)) if waits else None,
        p95_wait=round(waits[math.ceil(len(waits) * 95 / 100) - 1]) if waits else None,
        longest_wait=round(waits[-1]) if waits else None,
        gpu_hours=round(_gpu_seconds(runs) / 3600, 3),
        revenue=from_micros(sum(_cost_micros(run, price) for run in runs)),
    )


def _gpu_seconds(runs: Iterable[Run]) -> float:
    return math.fsum(run.job.gpus * run.seconds for run in runs)


def _cost_micros(run: Run, price: Decimal | None) -> int:
    """Each node of a group has a meter, which rounds for itself."""
    job = run.job
    rate = next(each for each in (price, job.hourly_rate, USUAL_RATE) if each is not None)
    return job.nodes * meters.price(to_micros(rate), job.gpus // job.nodes, timedelta(seconds=run.seconds))


def time_in_words(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:.1f} h"
