"""First come, first served. Every allocation passes through here, even when nobody is ahead of it.

One lock covers joining the queue and freeing capacity, so neither can miss the other. It is taken before any
row lock. A waiter that lacks only room keeps later ones off its SKU's nodes; one held up by its owner's limit,
or for which no node is in service, keeps nobody back.
"""

import math
from dataclasses import dataclass, field

from gpuaas.server.allocations import lifecycle
from gpuaas.server.allocations.states import UNFINISHED, Allocation
from gpuaas.server.billing import funds
from gpuaas.server.kit import jobs
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import PaymentRequired
from gpuaas.server.policy import keys, values
from gpuaas.server.scheduling import claims, snapshot
from gpuaas.server.scheduling.placement import Need, Refusals, Resources

_CLEANUP_SECONDS = 60
WAITING = ("waiting_for_capacity", "Waiting its turn for capacity.")
_AT_LIMIT = ("concurrency_limit", "Waiting for one of your other allocations to end.")
_NO_NODE = ("no_node_in_service", "Waiting for a node that is large enough to be in service.")


@dataclass
class Round:
    """What one pass over the queue did and learned."""

    started: set[str] = field(default_factory=set)
    awaited_skus: set[str] = field(default_factory=set)
    at_limit: set[str] = field(default_factory=set)
    """Each is a principal and a project, joined."""
    without_node: set[str] = field(default_factory=set)
    """Each is a SKU and a GPU count, joined."""


_OWNER = "principal_id::text || project_id::text"
_SIZE = "sku || '/' || gpus"


async def lock(tx: Transaction) -> None:
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas queue'))")


async def nudge(tx: Transaction) -> None:
    """For changes that hold row locks already, and so cannot take the queue's."""
    await jobs.enqueue(tx, lifecycle.DISPATCH_JOB)


async def dispatch_now(db: Database, _resource_id: str = "") -> None:
    async with db.transaction() as tx:
        await lock(tx)
        await dispatch(tx)


async def dispatch(tx: Transaction, funded_id: str | None = None) -> Round:
    """Start every waiter whose turn it is. The caller holds the lock."""
    round_ = Round()
    while row := await tx.row(
        f"""SELECT *, {_OWNER} AS owner, {_SIZE} AS size,
                (SELECT count(*) FROM allocations WHERE principal_id = a.principal_id AND {UNFINISHED}
                 AND status IN ('provisioning', 'active')) AS running
            FROM allocations a
            WHERE status = 'requested' AND sku <> ALL($1) AND {_OWNER} <> ALL($2) AND {_SIZE} <> ALL($3)
            ORDER BY queue_position LIMIT 1 FOR NO KEY UPDATE OF a""",
        *(list(round_.awaited_skus), list(round_.at_limit), list(round_.without_node)),
    ):
        waiter = Allocation.of(row)
        if row["running"] >= await concurrency_limit(tx, waiter):
            round_.at_limit.add(row["owner"])
            await _explain(tx, _AT_LIMIT, _OWNER, row["owner"])
        elif refusals := await _try_start(tx, waiter, round_, funded=waiter.id == funded_id):
            if not refusals.only_busy:
                round_.without_node.add(row["size"])
                await _explain(tx, _NO_NODE, _SIZE, row["size"])
                continue
            round_.awaited_skus.add(waiter.sku)
            if waiter.reason_code != WAITING[0]:
                await _explain(tx, WAITING, _SIZE, row["size"])
    return round_


async def _try_start(tx: Transaction, waiter: Allocation, round_: Round, *, funded: bool) -> Refusals | None:
    """Without refusals, the waiter has left the queue, or its plan went stale and it is to be tried again."""
    need = await need_of(tx, waiter)
    plan = await snapshot.plan(tx, waiter.sku, need, round_.awaited_skus)
    if isinstance(plan, Refusals):
        return plan
    if not funded:
        try:
            await funds.require_runway(
                tx, waiter.org_id, waiter.project_id, waiter.hourly_rate_micros * waiter.quantity
            )
        except PaymentRequired as refusal:
            await lifecycle.release(tx, waiter, refusal.code, refusal.message)
            return None
    if claim_id := await claims.commit(tx, waiter.sku, need, plan, waiter.project_id):
        await lifecycle.provision(tx, waiter, need, plan, claim_id)
        round_.started.add(waiter.id)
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
