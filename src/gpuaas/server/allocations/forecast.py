"""When waiters are expected to start, if everything runs for as long as it declared and nobody new comes first.

With few ahead, each is put on a copy of the calendar in turn. With many, their work is poured into the free time.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuaas.server.allocations import turns
from gpuaas.server.allocations.line import IN_LINE, Line
from gpuaas.server.allocations.states import Allocation
from gpuaas.server.kit.db import Reader
from gpuaas.server.policy import keys, values
from gpuaas.server.scheduling import offers, room, search
from gpuaas.server.scheduling.model import FOREVER, Hold, Need, Node, Purpose
from gpuaas.server.scheduling.snapshot import Snapshot

_MOST_SIMULATED, _SIMULATED_NODE_TURNS = 32, 1500
_SAMPLED_NODES = 48
_WORK = "(duration_seconds + $2::float8) * greatest(gpus, 1) * nodes"
_OF_SKU = f"{IN_LINE} AND NOT preemptible AND sku = $1"


@dataclass(frozen=True)
class Asker:
    id: str | None
    """None for one that has not joined."""
    project_id: str
    priority: int
    need: Need

    @property
    def in_line(self) -> bool:
        return self.need.purpose is Purpose.WORK


@dataclass(frozen=True)
class _Ahead:
    count: int = 0
    work: float = 0
    """In GPU-seconds. Infinite if any has no duration."""

    def __add__(self, other: "_Ahead") -> "_Ahead":
        return _Ahead(self.count + other.count, self.work + other.work)


async def starts(db: Reader, line: Line, calendar: Snapshot, askers: Sequence[Asker]) -> list[float | None]:
    """For askers of one SKU. None where work without a duration is in the way."""
    few = min(_MOST_SIMULATED, _SIMULATED_NODE_TURNS // max(1, len(calendar.nodes)))
    aheads = await _ahead_of(db, line, askers)
    nodes, found = dict(calendar.nodes), dict[str | None, float | None]()
    counts = [
        ahead.count + bool(asker.id and asker.in_line) for asker, ahead in zip(askers, aheads, strict=True)
    ]
    depth = max((count for count, ahead in zip(counts, aheads, strict=True) if ahead.count <= few), default=0)
    for waiter_id, need in await _first(db, line, calendar, askers, depth):
        opening = search.earliest(need, nodes.values())
        found[waiter_id] = opening.start if opening else None
        for plan in opening.plans if opening else ():
            hold = Hold(opening.start if opening else 0, plan.end, plan.mask, need.resources, Purpose.PROMISE)
            nodes[plan.node.id] = plan.node.holding(hold)
    answers, delays = [], dict[str, float]()
    for asker, ahead in zip(askers, aheads, strict=True):
        if asker.id in found:
            answers.append(found[asker.id])
        elif ahead.count <= few:
            opening = search.earliest(replace(asker.need, purpose=Purpose.WORK), nodes.values())
            answers.append(opening.start if opening else None)
        else:
            answers.append(_poured(asker.need, ahead.work, calendar.nodes, delays))
    return answers


async def _ahead_of(db: Reader, line: Line, askers: Sequence[Asker]) -> list[_Ahead]:
    sku, cleanup = askers[0].need.market.sku, (await values.current(db)).get(keys.CLEANUP)
    order = line.regular.order()
    if all(asker.in_line for asker in askers):
        asked = {asker.project_id for asker in askers}
        order = order[: 1 + max((n for n, project_id in enumerate(order) if project_id in asked), default=-1)]
    newcomer = askers[0] if askers[0].id is None and askers[0].in_line else None
    work = f"sum(coalesce({_WORK}, 'inf'))"
    totals = {
        project_id: _Ahead(count, work)
        for project_id, count, work in await db.rows(
            f"""SELECT project_id, count(*), {work} FROM allocations WHERE {_OF_SKU} AND project_id = ANY($3)
                    AND (project_id <> $4 OR priority >= $5) IS NOT FALSE GROUP BY project_id""",
            *(sku, cleanup, order, newcomer and newcomer.project_id, newcomer and newcomer.priority),
        )
    }
    before, total = {}, _Ahead()
    for project_id in order:
        before[project_id], total = total, total + totals.get(project_id, _Ahead())
    within = {}
    if stored := [asker for asker in askers if asker.id and asker.in_line]:
        within = {
            id: _Ahead(count, work or 0)
            for id, count, work in await db.rows(
                f"""SELECT * FROM (
                        SELECT id, count(*) OVER earlier, {work} OVER earlier FROM allocations
                        WHERE {_OF_SKU} AND project_id = ANY($3)
                        WINDOW earlier AS (PARTITION BY project_id ORDER BY priority DESC, queue_position
                                           ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                    ) each WHERE id = ANY($4)""",
                *(sku, cleanup, list({asker.project_id for asker in stored}), [asker.id for asker in stored]),
            )
        }
    return [
        before[asker.project_id] + within[asker.id]
        if asker.id in within and asker.project_id in before
        else total
        for asker in askers
    ]


async def _first(
    db: Reader, line: Line, calendar: Snapshot, askers: Sequence[Asker], count: int
) -> list[tuple[str, Need]]:
    if not count:
        return []
    rows = await db.rows(
        f"""SELECT a.*, {offers.sells("a")} FROM unnest($2::uuid[]) WITH ORDINALITY p (id, number), LATERAL (
                SELECT * FROM allocations WHERE {_OF_SKU} AND project_id = p.id
                ORDER BY priority DESC, queue_position LIMIT $3) a
            ORDER BY p.number, a.priority DESC, a.queue_position LIMIT $3""",
        *(askers[0].need.market.sku, line.regular.order(), count),
    )
    policies, now = await values.current(db), askers[0].need.start
    known = {asker.id: asker.need for asker in askers}
    return [
        (
            row["id"],
            known.get(row["id"])
            or turns.need_of(policies, Allocation.of(row), turns.market_of(row, calendar), now),
        )
        for row in rows
    ]


def _poured(need: Need, work: float, nodes: Mapping[str, Node], delays: dict[str, float]) -> float | None:
    """`delays` keeps how long each shape then waits for room of its own."""
    if work == FOREVER:
        return None
    some = list(nodes.values())[:: math.ceil(len(nodes) / _SAMPLED_NODES) or 1]
    sample = [(node, sold) for node in some if isinstance(sold := room.suited(need, node.machine), int)]
    share = len(some) / max(1, len(nodes))
    if len(sample) < len(some) / 2:
        suited = [(n, sold) for n in nodes.values() if isinstance(sold := room.suited(need, n.machine), int)]
        sample = suited[:: math.ceil(len(suited) / _SAMPLED_NODES) or 1]
        share = len(sample) / max(1, len(suited))
    # Where there are no GPUs, what is counted is allocations of this size.
    per_unit = 0 if need.gpus else need.resources.cpu_millis
    free, changes = 0.0, []
    for node, sold in sample:
        free += node.machine.capacity.cpu_millis / per_unit if per_unit else sold.bit_count()
        for hold in node.during(need.start, FOREVER):
            units = hold.resources.cpu_millis / per_unit if per_unit else (hold.mask & sold).bit_count()
            changes += [(max(hold.start, need.start), -units), (hold.end, units)]
    at, left = need.start, work * share
    for time, change in [*sorted(changes), (FOREVER, 0)]:
        if free > 0 and left <= free * (time - at):
            at += left / free
            break
        if time == FOREVER:
            return None
        at, left, free = time, left - max(free, 0) * (time - at), free + change
    if need.shape not in delays:
        opening = search.earliest(replace(need.at(at), purpose=Purpose.WORK), nodes.values())
        delays[need.shape] = opening.start - at if opening else FOREVER
    return None if delays[need.shape] == FOREVER else at + delays[need.shape]
