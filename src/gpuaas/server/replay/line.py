"""The waiters, in the order that `allocations/line.py` reads them from the database.

Each turn costs a few binary searches, however many wait.
"""

import itertools
import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuaas.server.replay.model import Job
from gpuaas.server.scheduling.backfill import Round
from gpuaas.server.scheduling.fairness import Tenant


class Size(NamedTuple):
    name: str
    """As a round spells it."""
    gpus_each: int
    nodes: int


class Waiter(NamedTuple):
    rank: int
    """Its priority, negated."""
    length: float
    position: int
    number: int
    size: Size
    project: str


def _by_arrival(waiter: Waiter) -> tuple[int, int]:
    return waiter.rank, waiter.position


class _Alike:
    """One project's waiters of one size."""

    def __init__(self) -> None:
        self.by_arrival: list[Waiter] = []
        self.by_length: list[Waiter] = []

    def first(self, round_: Round) -> Waiter | None:
        hopeful = (
            each
            for each in (self._shortest_of_each_rank() if round_.led else self.by_arrival)
            if not round_.passes_over(each.size.name, each.length if each.length < math.inf else None)
        )
        return next(hopeful, None)

    def _shortest_of_each_rank(self) -> Iterator[Waiter]:
        at = 0
        while at < len(self.by_length):
            yield (waiter := self.by_length[at])
            at = bisect_left(self.by_length, (waiter.rank + 1,), at)


class Line:
    def __init__(self) -> None:
        self._projects: dict[str, dict[Size, _Alike]] = {}
        self._orgs: dict[str, str] = {}
        self._positions = itertools.count()
        self.tenants: dict[str, Tenant] = {}
        self.sizes: Counter[Size] = Counter()

    def join(self, number: int, job: Job, org: str, project: str, priority: int) -> None:
        size = Size(f"/{job.gpus} {job.nodes} {job.limit is None}", job.gpus // job.nodes, job.nodes)
        length = math.inf if job.limit is None else job.limit
        waiter = Waiter(-priority, length, next(self._positions), number, size, project)
        alike = self._projects.setdefault(project, {}).setdefault(size, _Alike())
        insort(alike.by_arrival, waiter, key=_by_arrival)
        insort(alike.by_length, waiter)
        self.sizes[size] += 1
        self._orgs[project] = org
        self._note_first(project)

    def leave(self, waiter: Waiter) -> None:
        sizes = self._projects[waiter.project]
        alike = sizes[waiter.size]
        del alike.by_arrival[bisect_left(alike.by_arrival, _by_arrival(waiter), key=_by_arrival)]
        del alike.by_length[bisect_left(alike.by_length, waiter)]
        if not alike.by_arrival:
            del sizes[waiter.size]
        self.sizes -= Counter([waiter.size])
        self._note_first(waiter.project)

    def _note_first(self, project: str) -> None:
        if sizes := self._projects[project]:
            first = min((alike.by_arrival[0] for alike in sizes.values()), key=_by_arrival)
            self.tenants[project] = Tenant(project, self._orgs[project], first.position)
        else:
            del self.tenants[project]

    def turn(self, round_: Round, projects: Iterable[str]) -> Waiter | None:
        """The next that might start or be the head, given what the round has learnt."""
        hopeful = {size for size in self.sizes if not round_.passes_over(size.name, None)}
        for project in projects:
            sizes = self._projects[project]
            if firsts := [each for size in sizes if size in hopeful and (each := sizes[size].first(round_))]:
                return min(firsts) if round_.led else min(firsts, key=_by_arrival)
        return None
