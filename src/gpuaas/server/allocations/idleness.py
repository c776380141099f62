"""Reclaims allocations that do nothing. It goes by heartbeats alone, so a silent node's work is never called idle."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta

from gpuaas.server.allocations import endings, lifecycle, states
from gpuaas.server.allocations.states import Allocation, Status
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.policy import keys, values
from gpuaas.server.policy.values import Policies
from gpuaas.server.reservations import times


def _timeout(policies: Policies, allocation: Allocation) -> int | None:
    """A booking is paid for, idle or not, so the policy leaves it alone."""
    policy = policies.get(keys.IDLE_TIMEOUT, allocation.org_id, allocation.project_id)
    return min(
        filter(None, (allocation.idle_timeout_seconds, not allocation.occurrence_id and policy)), default=None
    )


async def review(db: Database, running: Iterable[Allocation], idle_seconds: Mapping[str, float]) -> None:
    policies = await values.current(db)
    for seen in running:
        idle = idle_seconds.get(seen.attempt_id or "", 0)
        if seen.kept_at:
            idle = min(idle, (db.now() - seen.kept_at).total_seconds())
        timeout = _timeout(policies, seen)
        notice = min(policies.get(keys.END_WARNING, seen.org_id, seen.project_id), (timeout or 0) / 2)
        is_idle = timeout is not None and idle >= timeout - notice
        if is_idle != bool(seen.idle_ends_at) or (seen.idle_ends_at and seen.idle_ends_at <= db.now()):
            async with db.transaction() as tx:
                if (allocation := await states.lock(tx, seen.id)).version == seen.version:
                    await _next_step(tx, allocation, is_idle, timedelta(seconds=notice))


async def _next_step(tx: Transaction, allocation: Allocation, is_idle: bool, notice: timedelta) -> None:
    """The full notice is always given, however long it has been idle."""
    if not is_idle:
        states.change(tx, allocation, idle_ends_at=None)
    elif allocation.idle_ends_at is None:
        at = tx.now() + notice
        message = (
            f"{allocation.name} is idle, and will be released at {times.in_words(at)}. To keep it, use it, "
            f"or run `gpuaas allocations extend {allocation.name}`."
        )
        endings.announce(tx, replace(allocation, warning_signal=None), "provisioning.idle", at, message)
        states.change(tx, allocation, idle_ends_at=at)
    elif not await _others_are_busy(tx, allocation):
        reason = "It showed no GPU, CPU or interactive activity for too long."
        await lifecycle.release(tx, allocation, "idle", reason, with_grace=True)


async def _others_are_busy(tx: Transaction, allocation: Allocation) -> bool:
    """A group is idle only as a whole."""
    sql = "SELECT true FROM allocations WHERE group_id = $1 AND status = $2 AND (idle_ends_at <= $3) IS NOT TRUE"
    return bool(allocation.group_id and await tx.value(sql, allocation.group_id, Status.ACTIVE, tx.now()))
