"""First come, first served. Every allocation passes through here, even when nobody is ahead of it.

One lock covers joining the queue and freeing capacity, so neither can miss the other. It is taken before any
row lock. A waiter that lacks only room keeps later ones off the nodes that it could use; one held up by its
owner's limit, or for which no node is in service, keeps nobody back.
"""

import math
from dataclasses import dataclass, field

from gpuaas.server.allocations import extras, lifecycle
from gpuaas.server.allocations.states import UNFINISHED, Allocation
from gpuaas.server.billing import funds
from gpuaas.server.billing.budgets import Spender
from gpuaas.server.kit import jobs
from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.server.kit.errors import PaymentRequired, Refusal
from gpuaas.server.policy import keys, values
from gpuaas.server.scheduling import claims
from gpuaas.server.scheduling.placement import Need, Refusals, Resources
from gpuaas.server.scheduling.snapshot import KEPT_ORG, Demand, Market

_CLEANUP_SECONDS = 60
_AT_A_TIME = 8
WAITING = ("waiting_for_capacity", "Waiting its turn for capacity.")
_AT_LIMIT = ("concurrency_limit", "Waiting for one of your other allocations to end.")
_NO_NODE = ("no_node_in_service", "Waiting for a node that is large enough to be in service.")


@dataclass
class Round:
    """What one pass over the queue did and learned."""

    calendar: claims.Calendar
    balances: dict[str, funds.Funds]
    running: dict[str, int] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)
    awaited: set[Demand] = field(default_factory=set)
    at_limit: set[str] = field(default_factory=set)
    """Each is a principal and a project, joined."""
    refused_sizes: set[str] = field(default_factory=set)
    """Each is a market, a GPU count and any volumes, joined."""


_OWNER = "principal_id::text || project_id::text"
_SIZE = f"sku || '/' || {KEPT_ORG} || '/' || gpus || coalesce(volumes::text, '')"


async def lock(tx: Transaction) -> None:
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas queue'))")


async def nudge(tx: Transaction) -> None:
    """For changes that hold row locks already, and so cannot take the queue's."""
    await jobs.enqueue(tx, lifecycle.DISPATCH_JOB)


async def dispatch_now(db: Database, _resource_id: str = "") -> None:
    async with db.transaction() as tx:
        await lock(tx)
        await dispatch(tx)


async def dispatch(tx: Transaction, balances: dict[str, funds.Funds] | None = None) -> Round:
    """Start every waiter whose turn it is. The caller holds the lock, and may have read some orgs' balances."""
    round_ = Round(claims.Calendar(tx), balances or {})
    while True:
        rows = await tx.rows(
            f"""WITH waiters AS MATERIALIZED (
                    SELECT *, {_OWNER} AS owner, {_SIZE} AS size, {KEPT_ORG} AS kept_org FROM allocations
                    WHERE status = 'requested' AND {_OWNER} <> ALL($1) AND {_SIZE} <> ALL($2)
                    ORDER BY queue_position LIMIT {_AT_A_TIME} FOR NO KEY UPDATE
                ), loads AS MATERIALIZED (
                    SELECT principal_id, (SELECT count(*) FROM allocations WHERE principal_id = p.principal_id
                                          AND {UNFINISHED} AND status IN ('provisioning', 'active')) AS running
                    FROM waiters p GROUP BY principal_id
                )
                SELECT * FROM waiters JOIN loads USING (principal_id) ORDER BY queue_position""",
            *(list(round_.at_limit), list(round_.refused_sizes)),
        )
        round_.running = {row["principal_id"]: row["running"] for row in rows}
        for row in tx.side_by_side(rows):
            if row["size"] not in round_.refused_sizes and row["owner"] not in round_.at_limit:
                await _give_turn(tx, row, round_)
        if len(rows) < _AT_A_TIME:
            return round_


def market_of(row: Row) -> Market:
    return Market(row["sku"], row["kept_org"])


async def _give_turn(tx: Transaction, row: Row, round_: Round) -> None:
    waiter = Allocation.of(row)
    if round_.running[waiter.principal_id] >= await concurrency_limit(tx, waiter):
        round_.at_limit.add(row["owner"])
        await _explain(tx, _AT_LIMIT, _OWNER, row["owner"])
        return
    try:
        found = await extras.look_up(tx, waiter, market_of(row))
    except Refusal as refusal:
        await lifecycle.release(tx, waiter, refusal.code, refusal.message)
        return
    if refusals := await _try_start(tx, waiter, found, round_):
        round_.refused_sizes.add(row["size"])
        if refusals.only_busy:
            round_.awaited.add(Demand(*found.market, waiter.gpus, waiter.cpu_millis, waiter.memory_mib))
            if waiter.reason_code != WAITING[0]:
                await _explain(tx, WAITING, _SIZE, row["size"])
        else:
            await _explain(tx, _NO_NODE, _SIZE, row["size"])


async def _try_start(
    tx: Transaction, waiter: Allocation, found: extras.Extras, round_: Round
) -> Refusals | None:
    """Without refusals, the waiter has left the queue."""
    need, claim_id = await need_of(tx, waiter), None
    while claim_id is None:
        plan = await round_.calendar.plan(found.market, need, round_.awaited)
        if isinstance(plan, Refusals):
            return plan
        if waiter.org_id not in round_.balances:
            round_.balances[waiter.org_id] = await funds.live(tx, waiter.org_id)
        try:
            rate = waiter.hourly_rate_micros * waiter.quantity
            spender = Spender(waiter.org_id, waiter.project_id, waiter.principal_id)
            await funds.require_runway(tx, round_.balances[waiter.org_id], spender, rate)
        except PaymentRequired as refusal:
            await lifecycle.release(tx, waiter, refusal.code, refusal.message)
            return None
        if claim_id := await round_.calendar.claim(found.market, need, plan, waiter.project_id):
            await lifecycle.provision(tx, waiter, need, plan, claim_id, found)
    round_.started.add(waiter.id)
    round_.running[waiter.principal_id] += 1
    return None


async def concurrency_limit(db: Reader, allocation: Allocation) -> int:
    return (await values.current(db)).get(keys.MAX_CONCURRENT, allocation.org_id, allocation.project_id)


async def need_of(db: Reader, allocation: Allocation) -> Need:
    start, end = db.now().timestamp(), math.inf
    if allocation.duration_seconds:
        policies = await values.current(db)
        to_start = policies.get(keys.START_TIMEOUT, allocation.org_id, allocation.project_id)
        end = start + to_start + allocation.duration_seconds + _CLEANUP_SECONDS
    resources = Resources(allocation.cpu_millis, allocation.memory_mib, allocation.disk_mib)
    return Need(allocation.gpus, resources, start, end)


async def _explain(tx: Transaction, reason: tuple[str, str], likeness: str, like: str) -> None:
    await tx.execute(
        f"""UPDATE allocations SET reason_code = $1, reason = $2
            WHERE status = 'requested' AND {likeness} = $3 AND reason_code <> $1""",
        *(*reason, like),
    )
