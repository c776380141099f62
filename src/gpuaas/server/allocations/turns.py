"""One pass over the waiters, up to the point of acting on it. A quote makes the same pass, and acts on nothing.

Work in bookings goes first, and preemptible work last. A waiter that is held up by its owner's limit, or for which no
node is in service, keeps nobody back. One that is held up by a quota keeps back only its own project.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from datetime import timedelta

from gpuaas.server.allocations import extras
from gpuaas.server.allocations.line import RUNNING, Line, Newcomer, open_line
from gpuaas.server.allocations.states import UNFINISHED, Allocation
from gpuaas.server.kit.db import Reader, Row
from gpuaas.server.kit.errors import Conflict, Refusal
from gpuaas.server.policy import keys, values
from gpuaas.server.policy.values import Policies
from gpuaas.server.scheduling import offers, quotas, room, snapshot
from gpuaas.server.scheduling.backfill import Round
from gpuaas.server.scheduling.model import Market, Need, Plan, Purpose, Refusals
from gpuaas.server.scheduling.quotas import Quota
from gpuaas.server.scheduling.snapshot import Snapshot

BOOKING = """SELECT status, starts_at, ends_at,
                 (SELECT jsonb_object_agg(id, node_id) FROM claims WHERE holder_id = o.id AND live) AS claims
             FROM occurrences o WHERE id = $1"""
_IN_BOOKING_AT_A_TIME = 16


@dataclass(frozen=True)
class Fit:
    waiter: Allocation
    need: Need
    plans: list[Plan]
    found: extras.Extras
    early: bool = False
    """Its booking is about to start."""

    @property
    def ready(self) -> bool:
        return not self.early and not any(plan.in_the_way for plan in self.plans)


@dataclass(frozen=True)
class Doomed:
    waiter: Allocation
    refusal: Refusal


def need_of(policies: Policies, waiter: Allocation, market: Market, now: float) -> Need:
    purpose = Purpose.PREEMPTIBLE if waiter.preemptible else Purpose.WORK
    owner, size = (waiter.org_id, waiter.project_id), (waiter.nodes, waiter.gpus, waiter.resources)
    return offers.need_for(policies, owner, market, size, purpose, now, waiter.duration_seconds)


class Pass:
    def __init__(self, db: Reader, line: Line, calendar: Snapshot, policies: Policies) -> None:
        self._db, self.line, self.calendar, self._policies = db, line, calendar, policies
        self.round = Round(calendar.nodes)
        self.fits: dict[str, Fit] = {}
        """Those that have started, or will once others have left."""
        self._running: dict[str, int] = {}
        self._in_use: dict[tuple[str, str | None], int] = {}

    async def turns(self) -> AsyncIterator[Fit | Doomed]:
        """The caller must `take` each fit, or end its waiter."""
        for occurrence_id in self.line.occurrence_ids:
            async for turn in self._in_booking(occurrence_id):
                yield turn
        for preemptible in (False, True):
            async for row in self.line.turns(self.round, self.calendar.kept_orgs, preemptible=preemptible):
                if isinstance(outcome := await self._offer(row), Fit | Doomed):
                    yield outcome

    def take(self, fit: Fit) -> None:
        waiter = fit.waiter
        self.round.take(fit.need, fit.plans, waiter.id)
        self.fits[waiter.id] = fit
        self._running[waiter.principal_id] += 1
        if not waiter.occurrence_id:
            standings = self.line.preemptible if waiter.preemptible else self.line.regular
            standings.started(waiter.project_id, waiter.quantity * waiter.nodes)
        if not (waiter.occurrence_id or waiter.preemptible):
            for scope in self._in_use.keys() & {(waiter.org_id, None), (waiter.org_id, waiter.project_id)}:
                self._in_use[scope] += waiter.gpus * waiter.nodes

    async def _in_booking(self, occurrence_id: str) -> AsyncIterator[Fit | Doomed]:
        """In strict order. Just before the start, preemptible work is cleared out of their way."""
        db, seen = self._db, list[str]()
        booking = await db.one(BOOKING, occurrence_id)
        if booking["claims"] and booking["starts_at"] > db.now() + timedelta(
            seconds=self._policies.get(keys.GRACE)
        ):
            return
        while rows := await db.rows(
            f"""SELECT *, {offers.sells("a")}, {RUNNING} FROM allocations a
                WHERE occurrence_id = $1 AND {UNFINISHED} AND status = 'requested' AND rank = 0 AND id <> ALL($2)
                ORDER BY priority DESC, queue_position LIMIT {_IN_BOOKING_AT_A_TIME}
                {self.line.locking}""",
            *(occurrence_id, seen),
        ):
            seen += [row["id"] for row in rows]
            for row in rows:
                if not booking["claims"] or booking["ends_at"] <= db.now():
                    yield Doomed(
                        Allocation.of(row), Conflict("booking_ended", "Its booking ended, or was cancelled.")
                    )
                elif isinstance(outcome := await self._offer(row, booking), Refusals):
                    if outcome.only_busy:
                        return
                elif outcome:
                    yield outcome

    async def _offer(self, row: Row, booking: Row | None = None) -> Fit | Doomed | Refusals | None:
        waiter = Allocation.of(row)
        running = self._running.setdefault(waiter.principal_id, row["running"])
        if running >= self._policies.get(keys.MAX_CONCURRENT, waiter.org_id, waiter.project_id):
            self.line.at_limit.add(waiter.principal_id + waiter.project_id)
            return None
        try:
            over_quota = not (booking or waiter.preemptible) and await self._over_quota(waiter)
            market = market_of(row, self.calendar)
            found = await extras.look_up(self._db, waiter, market)
        except Refusal as refusal:
            return Doomed(waiter, refusal)
        need = need_of(self._policies, waiter, found.market, self._db.now().timestamp())
        if over_quota:
            in_service = (
                isinstance(room.suited(need, node.machine), int) for node in self.calendar.nodes.values()
            )
            if sum(in_service) >= need.nodes:
                self.line.over_quota[waiter.project_id] = over_quota
            return None
        outcome = (
            self.round.offer_inside(need, booking["claims"])
            if booking
            else self.round.offer(need, row["key"], waiter.org_id)
        )
        if isinstance(outcome, Refusals):
            return outcome
        if booking:
            end = booking["ends_at"].timestamp() + need.cleanup_seconds
            outcome = [replace(plan, end=end) for plan in outcome]
        return Fit(waiter, need, outcome, found, early=bool(booking and booking["status"] != "active"))

    async def _over_quota(self, waiter: Allocation) -> Quota | None:
        gpus = waiter.gpus * waiter.nodes
        for quota in await quotas.of(self._db, waiter.org_id, waiter.project_id) if gpus else ():
            if gpus > quota.limit:
                raise quota.refusal()
            if (scope := (quota.org_id, quota.project_id)) not in self._in_use:
                self._in_use[scope] = await quotas.in_use(self._db, quota)
            if self._in_use[scope] + gpus > quota.limit:
                return quota
        return None


def market_of(row: Row, calendar: Snapshot) -> Market:
    """A booking's slots are its own, whatever has become of their SKU."""
    if row["occurrence_id"]:
        return Market(row["sku"], images=row["image"] is not None)
    return offers.market_of(row, calendar)


async def begin(db: Reader, line: Line, calendar: Snapshot | None = None) -> Pass | None:
    """None if nobody waits."""
    if line.regular.tenants or line.preemptible.tenants or line.occurrence_ids:
        return Pass(db, line, calendar or await snapshot.load(db), await values.current(db))
    return None


async def rehearse(
    db: Reader, newcomer: Newcomer | None = None, calendar: Snapshot | None = None
) -> Pass | None:
    """Its round has the calendar with the promises to the heads."""
    if pass_ := await begin(db, await open_line(db, newcomer), calendar):
        async for turn in pass_.turns():
            if isinstance(turn, Fit):
                pass_.take(turn)
    return pass_
