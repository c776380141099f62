"""Accepting a request. When capacity is free, the request's own transaction claims it and orders the start."""

import msgspec

from gpuaas.server.allocations import extras, queue, states
from gpuaas.server.allocations.states import UNFINISHED, Allocation, Status
from gpuaas.server.billing import funds
from gpuaas.server.billing.budgets import Spender
from gpuaas.server.fleet import skus
from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Row, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid
from gpuaas.server.kit.ids import new_id
from gpuaas.server.policy import keys, values
from gpuaas.server.scheduling import snapshot
from gpuaas.server.scheduling.placement import Reason, Refusals, place
from gpuaas.server.storage import sent_folders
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
    offer = await skus.choose(tx, request.sku, request.gpus, caller.org_id)
    duration = await _duration(tx, caller, request.duration)
    if request.must_keep_home and not (await values.current(tx)).get(
        keys.KEEP_HOME, caller.org_id, caller.project_id
    ):
        raise Invalid(
            f"Homes are not kept here ({keys.KEEP_HOME.name} is 0), so nothing could be fetched. Write to a volume."
        )
    if (
        request.must_keep_home
        and not request.sent_folder_id
        and (home := await tx.value("SELECT home FROM site_users WHERE user_id = $1", caller.principal_id))
    ):
        raise Invalid(
            f"Your commands start in {home}, where their files stay. To fetch results, send a folder too."
        )
    balance = await funds.live(tx, caller.org_id)
    rate = offer.hourly_rate_micros * max(offer.gpus, 1)
    await funds.require_runway(tx, balance, Spender.of(caller), rate)
    await queue.lock(tx)
    row = await _insert(tx, caller, request, offer, duration)
    allocation = Allocation.of(row)
    market = (await extras.look_up(tx, allocation, queue.market_of(row))).market
    states.announce(tx, allocation)
    may_wait = request.queue and await queue.concurrency_limit(tx, allocation) > 0
    # Behind one of its own size, it cannot start yet, and some node can hold it: there is nothing to work out.
    if not (may_wait and row["behind_its_like"]):
        round_ = await queue.dispatch(tx, {caller.org_id: balance})
        if allocation.id in round_.started:
            return allocation.id
        await _require_hope(tx, allocation, market, round_, may_wait=may_wait)
    most = (await values.current(tx)).get(keys.MAX_QUEUED, caller.org_id, caller.project_id)
    if row["already_waiting"] >= most:
        raise _over_quota(keys.MAX_QUEUED.name, most, "waiting")
    return allocation.id


async def _duration(tx: Transaction, caller: Caller, asked: int | None) -> int | None:
    longest = (await values.current(tx)).get(keys.MAX_DURATION, caller.org_id, caller.project_id)
    if asked and longest and asked > longest:
        raise Invalid(f"duration: the limit is {longest} seconds ({keys.MAX_DURATION.name}). Ask for less.")
    return asked or longest


async def _insert(
    tx: Transaction, caller: Caller, request: AllocationRequest, offer: skus.Offer, duration: int | None
) -> Row:
    allocation_id = new_id()
    name = request.name or f"{'run' if request.command else 'box'}-{allocation_id[-10:]}"
    sealed_env = (
        tx.process.keyring.seal(allocation_id, msgspec.json.encode(request.env)) if request.env else None
    )
    deadline = await states.deadline_for(tx, Status.REQUESTED, caller.org_id, caller.project_id)
    volumes = await extras.reserve_volumes(tx, caller.project_id, offer.sku, request)
    if request.sent_folder_id:
        await sent_folders.take(tx, caller, request.sent_folder_id)
    row = await tx.row(
        f"""INSERT INTO allocations (id, org_id, project_id, principal_id, name, sku, gpus, cpu_millis, memory_mib,
                disk_mib, hourly_rate_micros, command, sealed_env, duration_seconds, created_at, deadline,
                reason_code, reason, status, volumes, secret_names, sent_folder_id, site_user, has_host_mounts,
                list_rate_micros, labels)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, 'requested',
                $19, $20, $21, (SELECT login FROM site_users WHERE user_id = $4),
                (SELECT true FROM host_mounts WHERE $3 = ANY(project_ids) LIMIT 1), $22, $23)
            ON CONFLICT (project_id, name) WHERE {UNFINISHED} DO NOTHING
            RETURNING *, {snapshot.KEPT_ORG} AS kept_org,
                (SELECT count(*) FROM allocations WHERE principal_id = $4 AND status = 'requested') AS already_waiting,
                (SELECT true FROM allocations WHERE status = 'requested' AND sku = $6 AND gpus = $7
                 AND {snapshot.KEPT_ORG} = (SELECT {snapshot.KEPT_ORG} FROM (SELECT $2::uuid AS org_id) mine)
                 AND volumes IS NOT DISTINCT FROM $19
                 AND reason_code = $17 ORDER BY queue_position DESC LIMIT 1) AS behind_its_like""",
        *(allocation_id, caller.org_id, caller.project_id, caller.principal_id, name, offer.sku, offer.gpus),
        *(offer.cpu_millis, offer.memory_mib, offer.disk_mib, offer.hourly_rate_micros, request.command),
        *(
            sealed_env,
            duration,
            tx.now(),
            deadline,
            *queue.WAITING,
            volumes,
            request.secrets or None,
            request.sent_folder_id,
        ),
        *(offer.list_rate_micros, request.labels or None),
    )
    if not row:
        raise Conflict(
            "allocation_already_exists",
            f"'{name}' is in use in this project. Release it, or choose another name.",
        )
    return row


async def _require_hope(
    tx: Transaction, allocation: Allocation, market: snapshot.Market, round_: queue.Round, *, may_wait: bool
) -> None:
    if allocation.principal_id + allocation.project_id in round_.at_limit and not may_wait:
        raise _over_quota(
            keys.MAX_CONCURRENT.name, await queue.concurrency_limit(tx, allocation), "running at once"
        )
    need = await queue.need_of(tx, allocation)
    outcome = place(need, await snapshot.everything(tx, market, need, round_.awaited))
    refusals = outcome if isinstance(outcome, Refusals) else None
    if not may_wait or (refusals and refusals.hopeless):
        raise _no_capacity(allocation, refusals)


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
    if allocation.volumes:
        size += " beside its volumes"
    if refusals and not reasons and allocation.volumes:
        message = f"No node of {allocation.sku} can mount those volumes. Choose a SKU that their nodes serve."
    elif refusals and not reasons:
        message = f"No node serves {allocation.sku}. Choose another SKU, or ask an admin to add a node."
    elif refusals and refusals.hopeless:
        message = f"{allocation.sku} cannot supply {size} ({why}). Ask for less, or another SKU."
    else:
        message = f"{allocation.sku} has no room for {size} now ({why}). Queue for it, or try again later."
    return Conflict(
        "sku_unavailable", message, reasons={str(reason): count for reason, count in reasons.items()}
    )
