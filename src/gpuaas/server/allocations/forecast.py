"""When waiters are expected to start, if everything runs for as long as it declared and nobody new comes first.

With few ahead, each is put on a copy of the calendar in turn. With many, their work is poured into the free time.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuaas.server.allocations import turns
from gpuaas.server.allocations.line import IN_LINE, Line
from gpuaas.server.allocations.states import UNFINISHED, Allocation
from gpuaas.server.kit.db import Reader
from gpuaas.server.policy import keys, values
from gpuaas.server.scheduling import offers, room, search
from gpuaas.server.scheduling.model import FOREVER, Hold, Need, Node, Purpose, Resources
from gpuaas.server.scheduling.pouring import Pour
from gpuaas.server.scheduling.snapshot import Snapshot

_MOST_SIMULATED, _SIMULATED_NODE_TURNS = 32, 1500
_SAMPLED_WAITERS, _LONG_LINE = 8, 1000
"""One in so many, as the index has it."""
_WORK = "(duration_seconds + $2::float8) * greatest(gpus, 1) * nodes * ($3::float8[])[array_position($1::text[], size)]"
_RIVAL = f"{IN_LINE} AND size = ANY($1::text[])"
_ONE = f"SELECT size, sku, placement, org_id FROM allocations WHERE {IN_LINE} {{}} ORDER BY size LIMIT 1"
_SIZES = f"""
    WITH RECURSIVE sizes AS (
        ({_ONE.format("")}) UNION ALL SELECT next.* FROM sizes s, LATERAL ({_ONE.format("AND size > s.size")}) next
    )
    SELECT *, {offers.sells("sizes")} FROM sizes"""


@dataclass(frozen=True)
class Asker:
    id: str | None
    """None for one that has not joined."""
    project_id: str
    priority: int
    need: Need


@dataclass(slots=True)
class _Ahead:
    count: int = 0
    work: float = 0
    """In GPU-seconds. Infinite if any has no duration."""

    def __add__(self, other: "_Ahead") -> "_Ahead":
        return _Ahead(self.count + other.count, self.work + other.work)


async def starts(db: Reader, line: Line, calendar: Snapshot, askers: Sequence[Asker]) -> list[float | None]:
    """For askers of one market and purpose. None where work without a duration is in the way."""
    few = min(_MOST_SIMULATED, _SIMULATED_NODE_TURNS // max(1, len(calendar.nodes)))
    rivals, spare = await _rivals(db, calendar, askers[0].need), askers[0].need.purpose is Purpose.PREEMPTIBLE
    aheads = await _ahead_of(db, line, rivals, askers, preemptible=spare)
    if spare:
        [regular] = await _ahead_of(db, line, rivals, [], preemptible=False)
        aheads, calendar = [regular + each for each in aheads], await _as_guests_see_it(db, calendar)
    nodes, found = dict(calendar.nodes), dict[str | None, float | None]()
    depth = max(
        (each.count + bool(a.id) for a, each in zip(askers, aheads, strict=True) if each.count <= few),
        default=0,
    )
    first = await _first(db, line, calendar, list(rivals), askers, depth, preemptible=False)
    if spare:
        first += await _first(db, line, calendar, list(rivals), askers, depth - len(first), preemptible=True)
    for waiter_id, need in first:
        opening = search.earliest(replace(need, purpose=Purpose.WORK), nodes.values())
        found[waiter_id] = opening.start if opening else None
        for plan in opening.plans if opening else ():
            hold = Hold(opening.start if opening else 0, plan.end, plan.mask, need.resources, Purpose.PROMISE)
            nodes[plan.node.id] = plan.node.holding(hold)
    answers, pour = [], Pour(calendar.nodes.values())
    for asker, ahead in zip(askers, aheads, strict=True):
        if asker.id in found:
            answers.append(found[asker.id])
        elif ahead.count <= few:
            opening = search.earliest(replace(asker.need, purpose=Purpose.WORK), nodes.values())
            answers.append(opening.start if opening else None)
        else:
            answers.append(pour.start_of(replace(asker.need, purpose=Purpose.WORK), ahead.work))
    return answers


async def _rivals(db: Reader, calendar: Snapshot, need: Need) -> dict[str, float]:
    """The sizes that wait for the same slots, each with the part of its own slots that those are."""
    rivals, shares = {}, {need.market: 1.0}
    mine = replace(need, gpus=0, nodes=1, resources=Resources(), purpose=Purpose.BOOKING)
    for row in await db.rows(_SIZES):
        if (market := offers.market_of(row, calendar)) not in shares:
            theirs, all_theirs, shared = replace(mine, market=market), 0, 0
            for node in calendar.nodes.values():
                if isinstance(sold := room.suited(theirs, node.machine), int):
                    all_theirs += sold.bit_count() or 1
                    if isinstance(both := room.suited(mine, node.machine), int):
                        shared += (sold & both).bit_count() if sold else 1
            shares[market] = shared / max(1, all_theirs)
        # A size is the same for every org, and one that has nodes kept for it sees more.
        if share := shares[market] or float(market._replace(org_id=need.market.org_id) == need.market):
            rivals[row["size"]] = share
    return rivals


async def _as_guests_see_it(db: Reader, calendar: Snapshot) -> Snapshot:
    """Preemptible work waits for its own kind, and not for a booking that is idle."""
    sql = f"SELECT attempt_id, ends_at FROM allocations WHERE {UNFINISHED} AND preemptible AND ends_at IS NOT NULL"
    ends = {attempt_id: ends_at.timestamp() for attempt_id, ends_at in await db.rows(sql)}
    nodes = {}
    for id, node in calendar.nodes.items():
        booked = {hold.id: hold.end for hold in node.holds if hold.purpose is Purpose.BOOKING}
        there = [
            Hold(0, booked.get(each.claim_id or "") or ends.get(each.id, FOREVER), each.mask, each.resources)
            for each in node.occupants
            if each.yields or each.claim_id in booked
        ]
        nodes[id] = Node(node.machine, [*there, *(hold for hold in node.holds if hold.id not in booked)])
    return replace(calendar, nodes=nodes)


async def _ahead_of(
    db: Reader, line: Line, rivals: Mapping[str, float], askers: Sequence[Asker], *, preemptible: bool
) -> list[_Ahead]:
    """Without askers, the whole of that line."""
    terms = (list(rivals), (await values.current(db)).get(keys.CLEANUP), list(rivals.values()), preemptible)
    order = (line.preemptible if preemptible else line.regular).order()
    if asked := {asker.project_id for asker in askers}:
        order = order[: 1 + max((n for n, project_id in enumerate(order) if project_id in asked), default=-1)]
    newcomer = next((asker for asker in askers if asker.id is None), None)
    work, rival = (
        f"sum(coalesce({_WORK}, 'inf'))",
        f"{_RIVAL} AND preemptible = $4 AND project_id IN (SELECT unnest(string_to_array($5, ' ')::uuid[]))",
    )
    totals: dict[str, _Ahead] = {}
    # A long line is judged by a sample of it.
    for every in (_SAMPLED_WAITERS, 1) if len(order) > _SAMPLED_WAITERS and len(asked) == 1 else (1,):
        rows = await db.rows(
            f"""SELECT project_id, count(*), {work} FROM allocations WHERE {rival} AND queue_position % {every} = 0
                    AND (project_id <> $6 OR priority >= $7) IS NOT FALSE GROUP BY project_id""",
            *(*terms, " ".join(order), newcomer and newcomer.project_id, newcomer and newcomer.priority),
        )
        totals = {project_id: _Ahead(count * every, work * every) for project_id, count, work in rows}
        if sum(each.count for each in totals.values()) >= _LONG_LINE:
            break
    before, total = {}, _Ahead()
    for project_id in order:
        before[project_id], total = total, total + totals.get(project_id, _Ahead())
    if newcomer or not askers:
        return [total]
    within = {
        id: _Ahead(count, work or 0)
        for id, count, work in await db.rows(
            f"""SELECT * FROM (
                    SELECT id, count(*) OVER earlier, {work} OVER earlier FROM allocations WHERE {rival}
                    WINDOW earlier AS (PARTITION BY project_id ORDER BY priority DESC, queue_position
                                       ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                ) each WHERE id = ANY($6)""",
            *(*terms, " ".join(asked), [asker.id for asker in askers]),
        )
    }
    return [
        before[asker.project_id] + within[asker.id]
        if asker.id in within and asker.project_id in before
        else total
        for asker in askers
    ]


async def _first(
    db: Reader,
    line: Line,
    calendar: Snapshot,
    sizes: list[str],
    askers: Sequence[Asker],
    count: int,
    *,
    preemptible: bool,
) -> list[tuple[str, Need]]:
    if count <= 0:
        return []
    rows = await db.rows(
        f"""SELECT a.*, {offers.sells("a")} FROM unnest($2::uuid[]) WITH ORDINALITY p (id, number), LATERAL (
                SELECT * FROM allocations WHERE {_RIVAL} AND preemptible = $4 AND project_id = p.id
                ORDER BY priority DESC, queue_position LIMIT $3) a
            ORDER BY p.number, a.priority DESC, a.queue_position LIMIT $3""",
        *(sizes, (line.preemptible if preemptible else line.regular).order(), count, preemptible),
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
