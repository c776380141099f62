"""The virtual clock. Order, backfill and placement are the server's own code; this supplies arrivals and ends."""

import heapq
import itertools
import math
from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal

from gpuaas.server.scheduling.backfill import Round
from gpuaas.server.scheduling.fairness import Standings, Tenant, Usage
from gpuaas.server.scheduling.model import Machine, Market, Need, Node, Plan, Refusals, Resources, Slot

Policy = Literal["fair", "backfill", "fifo"]
_MARKET = Market("replay")


@dataclass(frozen=True, kw_only=True)
class Job:
    arrival: float
    seconds: float
    gpus: int
    """On all its nodes together."""
    nodes: int = 1
    limit: float | None = None
    org: str = ""
    project: str = ""
    priority: int = 0
    hourly_rate: Decimal | None = None


@dataclass(frozen=True, kw_only=True)
class Setup:
    nodes: int
    gpus_per_node: int
    policy: Policy = "fair"
    cleanup_seconds: float = 0
    half_life_seconds: float = 7 * 86400

    def holds(self, job: Job) -> bool:
        return job.nodes <= self.nodes and job.gpus <= job.nodes * self.gpus_per_node


def simulate(jobs: Sequence[Job], setup: Setup) -> list[float]:
    """When each starts. The fleet must hold every one."""
    cluster = _Cluster(jobs, setup)
    arrivals = sorted(range(len(jobs)), key=lambda number: jobs[number].arrival)[::-1]
    while arrivals or cluster.ends:
        now = min([jobs[number].arrival for number in arrivals[-1:]] + [end for end, *_ in cluster.ends[:1]])
        while cluster.ends and cluster.ends[0][0] <= now:
            cluster.finish(now)
        while arrivals and jobs[arrivals[-1]].arrival <= now:
            cluster.join(arrivals.pop())
        cluster.dispatch(now)
    return [cluster.starts[number] for number in range(len(jobs))]


@dataclass
class _Line:
    org: str
    sizes: defaultdict[str, list[tuple[int, int, int]]] = field(default_factory=lambda: defaultdict(list))
    """The waiters of each size, in order: negated priority, position and the job's number."""


class _Cluster:
    def __init__(self, jobs: Sequence[Job], setup: Setup) -> None:
        self._jobs, self._setup = jobs, setup
        slots = [Slot(str(n), str(n), str(n)) for n in range(setup.gpus_per_node)]
        self._nodes = {
            str(n): Node(Machine(id=str(n), capacity=Resources(), slots=slots, group_address="virtual"))
            for n in range(setup.nodes)
        }
        self._lines: dict[str, _Line] = {}
        self._usage: defaultdict[str, Usage] = defaultdict(Usage)
        self._positions = itertools.count()
        self.ends: list[tuple[float, int, list[str]]] = []
        self.starts: dict[int, float] = {}

    def _owners(self, job: Job) -> tuple[str, str]:
        return (
            (f"org {job.org}", f"project {job.org}/{job.project}")
            if self._setup.policy == "fair"
            else ("", "/")
        )

    def join(self, number: int) -> None:
        job = self._jobs[number]
        org, project = self._owners(job)
        size = f"/{job.gpus} {job.nodes} {job.limit is None}"
        priority = 0 if self._setup.policy == "fifo" else job.priority
        line = self._lines.setdefault(project, _Line(org))
        insort(line.sizes[size], (-priority, next(self._positions), number))

    def finish(self, now: float) -> None:
        _, number, node_ids = heapq.heappop(self.ends)
        for node_id in node_ids:
            self._nodes[node_id] = self._nodes[node_id].without(str(number))
        self._count(self._jobs[number], -1, now)

    def _count(self, job: Job, sign: int, now: float) -> None:
        for owner in self._owners(job):
            usage = self._usage[owner].by(now, self._setup.half_life_seconds)
            self._usage[owner] = usage._replace(running=usage.running + sign * job.gpus)

    def dispatch(self, now: float) -> None:
        if not self._lines:
            return
        round_, standings = Round(self._nodes), self._standings(now)
        while turn := self._next(round_, standings):
            project, size, entry = turn
            job = self._jobs[entry[2]]
            need = Need(
                market=_MARKET,
                gpus=job.gpus // job.nodes,
                nodes=job.nodes,
                resources=Resources(),
                start=now,
                seconds=job.limit,
                cleanup_seconds=self._setup.cleanup_seconds,
            )
            if not isinstance(plans := round_.offer(need, size), Refusals):
                round_.take(need, plans, str(entry[2]))
                standings.started(project, job.gpus)
                self._leave_line(project, size, entry)
                self._start(entry[2], need, plans)
            elif self._setup.policy == "fifo":
                return

    def _standings(self, now: float) -> Standings:
        tenants = [
            Tenant(project, line.org, min(each[0] for each in line.sizes.values())[1])
            for project, line in self._lines.items()
        ]
        owners = {owner for tenant in tenants for owner in (tenant.org_id, tenant.project_id)}
        half_life = self._setup.half_life_seconds
        return Standings(tenants, {owner: self._usage[owner].by(now, half_life) for owner in owners})

    def _next(self, round_: Round, standings: Standings) -> tuple[str, str, tuple[int, int, int]] | None:
        for project in standings.order():
            firsts = []
            for size, entries in self._lines[project].sizes.items() if project in self._lines else ():
                if not round_.passes_over(size, None):
                    hopeful = (
                        each for each in entries if not round_.passes_over(size, self._jobs[each[2]].limit)
                    )
                    for entry in hopeful if round_.led else itertools.islice(hopeful, 1):
                        length = (self._jobs[entry[2]].limit or math.inf) if round_.led else 0
                        firsts.append((entry[0], length, entry, size))
            if firsts:
                *_, entry, size = min(firsts)
                return project, size, entry
        return None

    def _leave_line(self, project: str, size: str, entry: tuple[int, int, int]) -> None:
        sizes = self._lines[project].sizes
        sizes[size].remove(entry)
        if not sizes[size]:
            del sizes[size]
        if not sizes:
            del self._lines[project]

    def _start(self, number: int, need: Need, plans: list[Plan]) -> None:
        job, taken = self._jobs[number], Round({plan.node.id: self._nodes[plan.node.id] for plan in plans})
        taken.take(need, plans, str(number))
        self._nodes |= taken.nodes
        self.starts[number] = need.start
        self._count(job, 1, need.start)
        heapq.heappush(
            self.ends, (need.start + job.seconds + need.cleanup_seconds, number, list(taken.nodes))
        )
