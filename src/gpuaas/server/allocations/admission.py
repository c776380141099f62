"""Accepting a request. When capacity is free, the request's own transaction claims it and orders the start."""

import msgspec

from gpuaas.server.allocations import queue, states
from gpuaas.server.allocations.states import UNFINISHED, Allocation, Status
from gpuaas.server.billing import funds
from gpuaas.server.fleet import skus
from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.errors import Conflict, Invalid
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.routing import Caller
from gpuaas.server.policy import keys, values
from gpuaas.server.scheduling import snapshot
from gpuaas.server.scheduling.placement import Reason, Refusals
from gpuaas.wire.requests import AllocationRequest

_IN_WORDS = {
    Reason.TOO_SMALL: "too few working GPUs, CPUs or memory",
    Reason.OFFLINE: "offline",
    Reason.DRAINING: "draining",
    Reason.GPUS_BUSY: "GPUs in use",
    Reason.CPUS_BUSY: "CPUs in use",
    Reason.MEMORY_BUSY: "memory in use",
    Reason.DISK_BUSY: "disk in use",
    Reason.QUEUED_AHEAD: "others are waiting",
}


async def admit(tx: Transaction, caller: Caller, request: AllocationRequest) -> str:
    """The new allocation's id."""
    offer = await skus.choose(tx, request.sku, request.gpus)
    duration = await _duration(tx, caller, request.duration)
    await funds.require_runway(
        tx, caller.org_id, caller.project_id, offer.hourly_rate_micros * max(offer.gpus, 1)
    )
    await queue.lock(tx)
    allocation = await _insert(tx, caller, request, offer, duration)
    round_ = await queue.dispatch(tx, funded_id=allocation.id)
    if allocation.id not in round_.started:
        await _require_may_wait(tx, allocation, round_, willing=request.queue)
    return allocation.id


async def _duration(tx: Transaction, caller: Caller, asked: int | None) -> int | None:
    longest = (await values.current(tx)).get(keys.MAX_DURATION, caller.org_id, caller.project_id)
    if asked and longest and asked > longest:
        raise Invalid(f"duration: the limit is {longest} seconds ({keys.MAX_DURATION.name}). Ask for less.")
    return asked or longest


async def _insert(
    tx: Transaction, caller: Caller, request: AllocationRequest, offer: skus.Offer, duration: int | None
) -> Allocation:
    allocation_id = new_id()
    name = request.name or f"{'run' if request.command else 'box'}-{allocation_id[-10:]}"
    sealed_env = (
        tx.process.keyring.seal(allocation_id, msgspec.json.encode(request.env)) if request.env else None
    )
    deadline = await states.deadline_for(tx, Status.REQUESTED, caller.org_id, caller.project_id)
    row = await tx.row(
        f"""INSERT INTO allocations (id, org_id, project_id, principal_id, name, sku, gpus, cpu_millis, memory_mib,
                disk_mib, hourly_rate_micros, command, sealed_env, duration_seconds, created_at, deadline,
                reason_code, reason, status)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, 'requested')
            ON CONFLICT (project_id, name) WHERE {UNFINISHED} DO NOTHING RETURNING *""",
        *(allocation_id, caller.org_id, caller.project_id, caller.principal_id, name, offer.sku, offer.gpus),
        *(offer.cpu_millis, offer.memory_mib, offer.disk_mib, offer.hourly_rate_micros, request.command),
        *(sealed_env, duration, tx.now(), deadline, *queue.WAITING),
    )
    if not row:
        raise Conflict(
            "allocation_already_exists",
            f"'{name}' is in use in this project. Release it, or choose another name.",
        )
    allocation = Allocation.of(row)
    states.announce(tx, allocation)
    return allocation


async def _require_may_wait(
    tx: Transaction, allocation: Allocation, round_: queue.Round, *, willing: bool
) -> None:
    limit = await queue.concurrency_limit(tx, allocation)
    if allocation.principal_id + allocation.project_id in round_.at_limit and not (willing and limit):
        raise _over_quota(keys.MAX_CONCURRENT.name, limit, "running at once")
    waiting, has_company = await tx.one(
        """SELECT count(*), count(*) FILTER (WHERE sku = $2 AND gpus >= $3 AND reason_code = $4) > 1
           FROM allocations WHERE principal_id = $1 AND status = 'requested'""",
        *(allocation.principal_id, allocation.sku, allocation.gpus, queue.WAITING[0]),
    )
    # If one as large is waiting already, then some node can hold this one too.
    if not (willing and has_company):
        outcome = await snapshot.explain(
            tx, allocation.sku, await queue.need_of(tx, allocation), round_.awaited_skus
        )
        if not willing or (isinstance(outcome, Refusals) and outcome.hopeless):
            raise _no_capacity(allocation, outcome if isinstance(outcome, Refusals) else None)
    most = (await values.current(tx)).get(keys.MAX_QUEUED, allocation.org_id, allocation.project_id)
    if waiting > most:
        raise _over_quota(keys.MAX_QUEUED.name, most, "waiting")


def _over_quota(policy: str, limit: int, doing: str) -> Conflict:
    return Conflict(
        "quota_exceeded",
        f"You may have {limit} allocations {doing} ({policy}). Release one, or ask an admin to raise the limit.",
        policy=policy,
        limit=limit,
    )


def _no_capacity(allocation: Allocation, refusals: Refusals | None) -> Conflict:
    reasons = refusals.by_reason if refusals else {}
    why = "; ".join(
        f"{count} node{'s' * (count != 1)}: {_IN_WORDS[reason]}" for reason, count in reasons.items()
    )
    size = f"{allocation.gpus} GPU{'s' * (allocation.gpus != 1)}" if allocation.gpus else "an allocation"
    if refusals and refusals.hopeless:
        message = f"{allocation.sku} cannot supply {size} ({why or 'no node serves it'}). Ask for less, or another SKU."
    else:
        message = f"{allocation.sku} has no room for {size} now ({why}). Queue for it, or try again later."
    return Conflict(
        "sku_unavailable", message, reasons={str(reason): count for reason, count in reasons.items()}
    )
