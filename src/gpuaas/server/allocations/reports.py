"""What nodes say about their workloads, set against what should be. Any report may come twice, or late."""

from datetime import datetime, timedelta

import structlog

from gpuaas.server.allocations import lifecycle, queue, states
from gpuaas.server.allocations.states import FINAL, UNFINISHED, Allocation, Status
from gpuaas.server.fleet import node_tasks
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.kit.errors import Conflict
from gpuaas.wire.protocol import Ended, Started
from gpuaas.wire.tasks import StartWorkload, StopWorkload

log = structlog.get_logger()


async def _lock_for(tx: Transaction, node_id: str, attempt_id: str) -> tuple[Allocation, datetime] | None:
    """The allocation, and when this attempt was ordered. A node can speak only for its own workloads."""
    row = await tx.row(
        """SELECT a.*, t.created_at AS ordered_at FROM attempts t JOIN allocations a ON a.id = t.allocation_id
           WHERE t.id = $1 AND t.node_id = $2 AND a.attempt_id = t.id FOR NO KEY UPDATE OF a""",
        *(attempt_id, node_id),
    )
    return (Allocation.of(row), row["ordered_at"]) if row else None


def _start_time(arrived_at: datetime, age_seconds: float, ordered_at: datetime) -> datetime:
    return max(ordered_at, arrived_at - timedelta(seconds=age_seconds))


async def started(db: Database, node_id: str, report: Started, arrived_at: datetime) -> None:
    async with db.transaction() as tx:
        found = await _lock_for(tx, node_id, report.workload_id)
        if not found or found[0].status in FINAL:
            log.warning(
                "stopping a workload that should not run", node_id=node_id, workload=report.workload_id
            )
            await node_tasks.send(tx, node_id, StopWorkload(report.workload_id))
            return
        allocation, ordered_at = found
        if allocation.status is Status.PROVISIONING:
            await lifecycle.activate(tx, allocation, _start_time(arrived_at, report.age_seconds, ordered_at))
            await node_tasks.settle(tx, node_id, report.workload_id, StartWorkload)


async def ended(db: Database, node_id: str, report: Ended, arrived_at: datetime) -> None:
    async with db.transaction() as tx:
        await queue.lock(tx)
        found = await _lock_for(tx, node_id, report.workload_id)
        # After a failed clean-up the order to stop stays, and is sent again until it succeeds.
        await node_tasks.settle(tx, node_id, report.workload_id, StartWorkload if report.leftover else None)
        if not found:
            return
        allocation, ordered_at = found
        if allocation.status not in FINAL:
            allocation = await _record_end(tx, allocation, report, arrived_at, ordered_at)
        if report.leftover is None:
            if allocation.status not in FINAL:
                await lifecycle.finish_release(tx, allocation)
            await lifecycle.vacate(tx, allocation)
            await queue.dispatch(tx)
        elif allocation.status is Status.RELEASING:
            await lifecycle.fail_release(tx, allocation, f"The node could not clean up: {report.leftover}")
            await lifecycle.send_stop(tx, allocation)


async def _record_end(
    tx: Transaction, allocation: Allocation, report: Ended, arrived_at: datetime, ordered_at: datetime
) -> Allocation:
    if report.exit_code is not None:
        await tx.execute(
            "UPDATE attempts SET exit_code = $2 WHERE id = $1", report.workload_id, report.exit_code
        )
    if allocation.status is Status.PROVISIONING:
        if report.age_seconds is None:
            reason = report.reason or "The node did not start it."
            return await lifecycle.fail(tx, allocation, report.reason_code or "start_failed", reason)
        at = _start_time(arrived_at, report.age_seconds, ordered_at)
        allocation = await lifecycle.activate(tx, allocation, at)
    exited_at = arrived_at
    if allocation.started_at and report.ran_seconds is not None:
        exited_at = min(arrived_at, allocation.started_at + timedelta(seconds=report.ran_seconds))
    if allocation.status is Status.ACTIVE:
        return await lifecycle.stop_charging(tx, allocation, exited_at, report.reason_code, report.reason)
    return await lifecycle.end_no_later_than(tx, allocation, exited_at)


async def full_report(db: Database, node_id: str, workload_ids: list[str], last_report_at: datetime) -> None:
    """A node knows a workload until we have stored its end, so an active one that it leaves out is gone."""
    for row in await db.rows(
        f"""SELECT id FROM allocations
            WHERE node_id = $1 AND {UNFINISHED} AND status = 'active' AND attempt_id <> ALL($2)""",
        *(node_id, workload_ids),
    ):
        async with db.transaction() as tx:
            allocation = await states.lock(tx, row["id"])
            if allocation.status is Status.ACTIVE:
                reason = "It vanished from its node. It is charged only until it was last seen."
                await lifecycle.release(tx, allocation, "workload_lost", reason, at=last_report_at)


async def node_retiring(tx: Transaction, node_id: str, force: bool) -> None:
    await queue.lock(tx)
    rows = await tx.rows(
        """SELECT a.*, coalesce(n.last_seen_at, n.created_at) AS last_heard_at, n.status AS node_status
           FROM occupancies o JOIN attempts t USING (id) JOIN allocations a ON a.id = t.allocation_id
               JOIN nodes n ON n.id = o.node_id
           WHERE o.node_id = $1 ORDER BY a.id FOR NO KEY UPDATE OF a""",
        node_id,
    )
    if rows and not (force and rows[0]["node_status"] == "offline"):
        raise Conflict(
            "node_in_use",
            f"The node holds {len(rows)} allocation{'s' * (len(rows) != 1)}. Drain it and release them first. "
            "If it is offline and gone for good, remove it with force.",
        )
    for row in rows:
        allocation = Allocation.of(row)
        if allocation.status not in FINAL:
            await lifecycle.lose(tx, allocation, row["last_heard_at"])
        await lifecycle.vacate(tx, allocation)
