"""When each job of a workload ran: in a replay, or really."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from gpuaas.server.replay.model import Job, Setup, Skip, Workload, has_room
from gpuaas.server.replay.simulation import simulate

Steps = list[tuple[float, int]]
"""A level, from each time until the next."""


class Run(NamedTuple):
    job: Job
    start: float
    seconds: float

    @property
    def wait(self) -> float:
        return self.start - self.job.arrival

    @property
    def end(self) -> float:
        return self.start + self.seconds


@dataclass(frozen=True)
class Schedule:
    setup: Setup | None
    """None for what really happened."""
    runs: Sequence[Run]
    skipped: Counter[Skip]

    @property
    def label(self) -> str:
        return f"{self.setup.fleet} {self.setup.policy}" if self.setup else "actual"

    def gpus_in_use(self) -> Steps:
        return _steps((run.start, run.end, run.job.gpus) for run in self.runs)

    def jobs_waiting(self) -> Steps:
        return _steps((run.job.arrival, run.start, 1) for run in self.runs)


def _steps(spells: Iterable[tuple[float, float, int]]) -> Steps:
    changes: Counter[float] = Counter()
    for start, end, amount in spells:
        changes[start] += amount
        changes[end] -= amount
    times = sorted(changes)
    return list(zip(times, accumulate(changes[time] for time in times), strict=True))


def schedules(workload: Workload, setups: Iterable[Setup]) -> list[Schedule]:
    """What really happened comes first, where that is known."""
    replayed = [replay(workload, setup) for setup in setups]
    if workload.real_starts is None:
        return replayed
    runs = [
        Run(job, start, job.seconds) for job, start in zip(workload.jobs, workload.real_starts, strict=True)
    ]
    return [Schedule(None, runs, workload.skipped), *replayed]


def replay(workload: Workload, setup: Setup) -> Schedule:
    fitted = [_fitted(job, setup) for job in workload.jobs]
    jobs = [each for each in fitted if isinstance(each, Job)]
    runs = [Run(job, start, job.run_seconds) for job, start in zip(jobs, simulate(jobs, setup), strict=True)]
    return Schedule(
        setup, runs, workload.skipped + Counter(each for each in fitted if isinstance(each, Skip))
    )


def _fitted(job: Job, setup: Setup) -> Job | Skip:
    """One that wants more of a node than any has takes whole nodes."""
    if job.gpus > setup.gpus:
        return Skip.TOO_LARGE
    if job.gpus // job.nodes > (largest := max(setup.nodes_by_size)):
        if job.gpus % largest:
            return Skip.UNEVEN
        job = replace(job, nodes=job.gpus // largest)
    return job if has_room(setup.nodes_by_size, job.gpus // job.nodes, job.nodes) else Skip.TOO_LARGE
