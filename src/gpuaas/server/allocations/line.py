"""The waiters, in their order: by tier, fair share, priority and arrival. They are read a few at a time."""

import math
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from gpuaas.server.allocations.states import UNFINISHED
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.policy import keys, values
from gpuaas.server.reservations import upkeep
from gpuaas.server.scheduling import offers
from gpuaas.server.scheduling.backfill import Round
from gpuaas.server.scheduling.fairness import Standings, Tenant, Usage
from gpuaas.server.scheduling.model import FOREVER
from gpuaas.server.scheduling.quotas import Quota

IN_LINE = "status = 'requested' AND occurrence_id IS NULL AND rank = 0"
"""As the index spells it."""
RUNNING = f"""(SELECT count(*) FROM allocations r WHERE r.principal_id = a.principal_id AND r.{UNFINISHED}
               AND r.status IN ('provisioning', 'active') AND r.rank = 0) AS running"""
_AT_A_TIME, _FEW = 8, 64
_FIRST = f"""SELECT preemptible, project_id, org_id, queue_position FROM allocations WHERE {IN_LINE} {{}}
             ORDER BY preemptible, project_id, priority DESC, queue_position LIMIT 1"""
_USE = "(SELECT ARRAY[seconds, running, date_part('epoch', at)] FROM shares WHERE owner_id = {})"
# It skips along the index from one project's first waiter to the next's.
_TENANTS = f"""
    WITH RECURSIVE firsts AS (
        ({_FIRST.format("")}) UNION ALL SELECT next.* FROM firsts f,
            LATERAL ({_FIRST.format("AND (preemptible, project_id) > (f.preemptible, f.project_id)")}) next
    )
    SELECT *, {_USE.format("project_id")} AS project_use, {_USE.format("org_id")} AS org_use FROM (
        SELECT * FROM firsts UNION ALL SELECT $1::boolean, id, org_id, 1::bigint << 62 FROM projects WHERE id = $2
    ) each (preemptible, project_id, org_id, position)
    UNION ALL
    SELECT DISTINCT NULL::boolean, occurrence_id, NULL::uuid, 0, NULL::float8[], NULL::float8[] FROM allocations
    WHERE occurrence_id IS NOT NULL AND {UNFINISHED} AND status = 'requested'
    UNION ALL (SELECT NULL, NULL, NULL, 0, NULL, NULL FROM occurrences o WHERE {upkeep.AT_RISK} LIMIT 1)"""
_KEY = "CASE WHEN org_id = ANY($3) THEN org_id::text || size ELSE size END"
_MIGHT_START = f"""
    {IN_LINE} AND preemptible = $2
    AND coalesce(duration_seconds, 0) <= coalesce(($5::float8[])[array_position($4::text[], {_KEY})], 'inf')
    AND id <> ALL($6) AND (cardinality($7::text[]) = 0 OR principal_id::text || project_id::text <> ALL($7))
    AND (project_id <> $8 OR priority >= $9) IS NOT FALSE"""
_PROJECTS = "unnest((SELECT string_to_array($1, ' ')::uuid[])) WITH ORDINALITY p (project, number)"
_SHORTEST_FIRST = f"CASE WHEN split_part({_KEY}, '/', 1) = ANY($10) THEN duration_seconds ELSE 0 END,"


@cache
def _waiters(*, backfill: bool, among_few: bool, locking: str) -> str:
    order = f"priority DESC, {_SHORTEST_FIRST * backfill} queue_position LIMIT {_AT_A_TIME}"
    rows = f"""SELECT a.*, number FROM {_PROJECTS}, LATERAL (
                   SELECT *, {_KEY} AS key FROM allocations WHERE {_MIGHT_START} AND project_id = project
                   ORDER BY {order} {locking}) a
               ORDER BY number LIMIT {_AT_A_TIME}"""
    if among_few:
        # Each is looked up by its id alone, or the planner might walk the line after all.
        rows = f"""SELECT a.*, {_KEY} AS key FROM (
                       SELECT id FROM unnest((SELECT string_to_array(${10 + backfill}, ' ')::uuid[])) few,
                           LATERAL (SELECT * FROM allocations WHERE id = few OFFSET 0) a
                           JOIN {_PROJECTS} ON project = project_id
                       WHERE {_MIGHT_START} ORDER BY number, {order}) first,
                   LATERAL (SELECT * FROM allocations WHERE id = first.id OFFSET 0 {locking}) a"""
    return f"SELECT a.*, {offers.sells('a')}, {RUNNING} FROM ({rows}) a"


_NEXT_SIZE = f"SELECT size FROM allocations WHERE {IN_LINE} {{}} ORDER BY size LIMIT 1"
_HOPEFUL = f"""
    WITH RECURSIVE sizes AS (
        ({_NEXT_SIZE.format("")}) UNION ALL
        SELECT next.* FROM sizes s, LATERAL ({_NEXT_SIZE.format("AND size > s.size")}) next
    )
    SELECT ARRAY(SELECT id FROM allocations WHERE {IN_LINE} AND size = s.size
        AND coalesce(duration_seconds, 0) <= coalesce(($2::int[])[array_position($1::text[], s.size)], 2147483647)
        ORDER BY coalesce(duration_seconds, 0) LIMIT {_FEW}) FROM sizes s"""


class Newcomer(NamedTuple):
    """Someone who asks what would happen if they joined."""

    project_id: str
    priority: int
    preemptible: bool


@dataclass
class Line:
    db: Reader
    regular: Standings
    preemptible: Standings
    occurrence_ids: list[str]
    """The bookings that have waiters of their own."""
    any_at_risk: bool
    newcomer: Newcomer | None
    """The line ends where it would stand."""
    locking: str
    """SQL, for a pass that will act on the waiters."""
    at_limit: set[str] = field(default_factory=set)
    """Each is a principal and a project, joined."""
    over_quota: dict[str, Quota] = field(default_factory=dict)

    def projects(self, *, preemptible: bool) -> list[str]:
        order = (self.preemptible if preemptible else self.regular).order()
        if self.newcomer and self.newcomer.preemptible == preemptible:
            order = order[: order.index(self.newcomer.project_id) + 1]
        elif self.newcomer and preemptible:
            return []
        return order if preemptible else [each for each in order if each not in self.over_quota]

    async def _few(self, round_: Round, kept_orgs: Collection[str]) -> list[str] | None:
        """All that could still start, found by size, if they are few. If they are many, a walk soon meets one."""
        tenants = (*self.regular.tenants.values(), *self.preemptible.tenants.values())
        kept = {tenant.org_id if tenant.org_id in kept_orgs else "" for tenant in tenants}
        sizes = {key.removeprefix(org_id) for key in round_.longest for org_id in kept}
        longest = {size: max(round_.longest.get(org_id + size, FOREVER) for org_id in kept) for size in sizes}
        known = {size: math.floor(seconds) for size, seconds in longest.items() if seconds < FOREVER}
        found = [row[0] for row in await self.db.rows(_HOPEFUL, list(known), list(known.values()))]
        return None if any(len(each) == _FEW for each in found) else [id for each in found for id in each]

    async def turns(
        self, round_: Round, kept_orgs: Collection[str], *, preemptible: bool
    ) -> AsyncIterator[Row]:
        """Each waiter that might start or be a head, given what the round has learnt by then. `key` is its size."""
        db, seen, few = self.db, list[str](), None
        last = (
            self.newcomer[:2] if self.newcomer and self.newcomer.preemptible == preemptible else (None, None)
        )
        while projects := self.projects(preemptible=preemptible):
            led, served = list(round_.led), set[str]()
            if few is None and round_.longest and len(projects) > _AT_A_TIME:
                few = await self._few(round_, kept_orgs)
            if few == []:
                return
            rows = await db.rows(
                _waiters(backfill=bool(led), among_few=bool(few), locking=self.locking),
                *(
                    " ".join(projects),
                    preemptible,
                    list(kept_orgs),
                    list(round_.longest),
                    list(round_.longest.values()),
                ),
                *(
                    seen,
                    list(self.at_limit),
                    *last,
                    *([led] if led else []),
                    *([" ".join(few)] if few else []),
                ),
            )
            for row in db.side_by_side(rows) if isinstance(db, Transaction) else rows:
                if row["status"] != "requested" or round_.passes_over(row["key"], row["duration_seconds"]):
                    continue
                if row["principal_id"] + row["project_id"] in self.at_limit:
                    continue
                # A turn can move only its own org back.
                moved = row["org_id"] in served and self.projects(preemptible=preemptible) != projects
                if moved or len(round_.led) > len(led):
                    break
                served.add(row["org_id"])
                seen.append(row["id"])
                yield row
            else:
                if len(rows) < _AT_A_TIME:
                    return


async def open_line(db: Reader, newcomer: Newcomer | None = None, *, locking: bool = False) -> Line:
    policies, now = await values.current(db), db.now().timestamp()
    half_life = policies.get(keys.HALF_LIFE)
    weighted = any(
        key.name in policies.stored for key in (keys.QUEUE_TIER, keys.ORG_WEIGHT, keys.PROJECT_WEIGHT)
    )
    tenants: dict[bool, dict[str, Tenant]] = {False: {}, True: {}}
    usage: dict[str, Usage] = {}
    occurrence_ids = []
    joining = (newcomer.preemptible, newcomer.project_id) if newcomer else (None, None)
    for preemptible, project_id, org_id, position, project_use, org_use in await db.rows(_TENANTS, *joining):
        if preemptible is None:
            occurrence_ids.append(project_id)
            continue
        tenant = Tenant(project_id, org_id, position)
        if weighted:
            tenant = tenant._replace(
                tier=policies.get(keys.QUEUE_TIER, org_id, project_id),
                org_weight=policies.get(keys.ORG_WEIGHT, org_id),
                project_weight=policies.get(keys.PROJECT_WEIGHT, org_id, project_id),
            )
        tenants[preemptible].setdefault(project_id, tenant)
        for owner, use in ((project_id, project_use), (org_id, org_use)):
            if use and owner not in usage:
                usage[owner] = Usage(*use).by(now, half_life)
    regular, spare = (Standings(each.values(), usage) for each in tenants.values())
    return Line(
        db,
        regular,
        spare,
        list(filter(None, occurrence_ids)),
        None in occurrence_ids,
        newcomer,
        "FOR NO KEY UPDATE" if locking else "",
    )
