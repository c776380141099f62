"""The virtual clock. Order, backfill and placement are the server's own code; this supplies arrivals and ends."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from gpuaas.server.replay.line import Line
from gpuaas.server.replay.model import Job, Setup, has_room
from gpuaas.server.scheduling.backfill import Round
from gpuaas.server.scheduling.fairness import Standings, Usage
from gpuaas.server.scheduling.model import Machine, Market, Need, Node, Plan, Refusals, Resources, Slot

_MARKET = Market("replay")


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


def _free(node: Node) -> int:
    return len(node.machine.slots) - node.occupied.bit_count()


def _not_full(nodes: dict[str, Node]) -> dict[str, Node]:
    return {node_id: node for node_id, node in nodes.items() if _free(node)}


class _Cluster:
    def __init__(self, jobs: Sequence[Job], setup: Setup) -> None:
        self._jobs, self._setup = jobs, setup
        slots = [Slot(str(n), str(n), str(n)) for n in range(max(setup.gpus_by_node))]
        self._nodes = {
            str(n): Node(
                Machine(id=str(n), capacity=Resources(), slots=slots[:gpus], group_address="virtual")
            )
            for n, gpus in enumerate(setup.gpus_by_node)
        }
        self._nodes_by_free = Counter(setup.gpus_by_node)
        self._reach = 0
        """No node from this one on has been used."""
        self._line = Line()
        self._usage: defaultdict[str, Usage] = defaultdict(Usage)
        self.ends: list[tuple[float, int, list[str]]] = []
        self.starts: dict[int, float] = {}

    def _owners(self, job: Job) -> tuple[str, str]:
        fair = self._setup.policy == "fair"
        return (f"org {job.org}", f"project {job.org!r} {job.project}") if fair else ("org", "project")

    def join(self, number: int) -> None:
        job = self._jobs[number]
        self._line.join(number, job, *self._owners(job), 0 if self._setup.policy == "fifo" else job.priority)

    def finish(self, now: float) -> None:
        _, number, node_ids = heapq.heappop(self.ends)
        for node_id in node_ids:
            self._replace(self._nodes[node_id].without(str(number)))
        self._count(self._jobs[number], -1, now)

    def _replace(self, node: Node) -> None:
        self._nodes_by_free[_free(self._nodes[node.id])] -= 1
        self._nodes_by_free[_free(node)] += 1
        self._nodes[node.id] = node

    def _count(self, job: Job, sign: int, now: float) -> None:
        for owner in self._owners(job):
            usage = self._usage[owner].by(now, self._setup.half_life_seconds)
            self._usage[owner] = usage._replace(running=usage.running + sign * job.gpus)

    def dispatch(self, now: float) -> None:
        if not self._might_start(Round({})):
            return
        round_, standings = Round(_not_full(self._shortlist())), self._standings(now)
        while self._might_start(round_) and (waiter := self._line.turn(round_, standings.order())):
            job = self._jobs[waiter.number]
            need = Need(
                market=_MARKET,
                gpus=waiter.size.gpus_each,
                nodes=job.nodes,
                resources=Resources(),
                start=now,
                seconds=job.limit,
                cleanup_seconds=self._setup.cleanup_seconds,
            )
            if not round_.led and not has_room(self._nodes_by_free, need.gpus, need.nodes):
                if self._setup.policy == "fifo":
                    return
                # Full nodes matter only to the head, which may be promised one.
                round_.look_at(self._shortlist())
                round_.offer(need, waiter.size.name)
                round_.look_at(_not_full(round_.nodes))
            elif not isinstance(plans := round_.offer(need, waiter.size.name), Refusals):
                round_.take(need, plans, str(waiter.number))
                standings.started(waiter.project, job.gpus)
                self._line.leave(waiter)
                self._start(waiter.number, need, plans)

    def _might_start(self, round_: Round) -> bool:
        """A round leaves nothing behind but its starts, so it can end once no waiter has idle GPUs enough."""
        return any(
            not round_.passes_over(size.name, None)
            and has_room(self._nodes_by_free, size.gpus_each, size.nodes)
            for size in self._line.sizes
        )

    def _shortlist(self) -> dict[str, Node]:
        """Unused nodes of one size are alike and are taken in order, so a round needs no more than its waiters want."""
        if len(self._setup.nodes_by_size) > 1:
            return dict(self._nodes)
        wanted = sum(size.nodes * waiting for size, waiting in self._line.sizes.items())
        return dict(itertools.islice(self._nodes.items(), self._reach + wanted))

    def _standings(self, now: float) -> Standings:
        tenants = self._line.tenants.values()
        owners = {owner for tenant in tenants for owner in (tenant.org_id, tenant.project_id)}
        half_life = self._setup.half_life_seconds
        return Standings(tenants, {owner: self._usage[owner].by(now, half_life) for owner in owners})

    def _start(self, number: int, need: Need, plans: list[Plan]) -> None:
        # The round's own nodes carry its promise, which must not outlast it.
        job, taken = self._jobs[number], Round({plan.node.id: self._nodes[plan.node.id] for plan in plans})
        taken.take(need, plans, str(number))
        for node in taken.nodes.values():
            self._replace(node)
            self._reach = max(self._reach, int(node.id) + 1)
        self.starts[number] = need.start
        self._count(job, 1, need.start)
        heapq.heappush(
            self.ends, (need.start + job.run_seconds + need.cleanup_seconds, number, list(taken.nodes))
        )
