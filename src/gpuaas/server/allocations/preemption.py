"""Preemptible work leaves when it is told to. A pass over the queue only marks it: stopping it takes other locks."""

from collections.abc import Collection

from gpuaas.server.allocations import lifecycle, states
from gpuaas.server.allocations.states import Status
from gpuaas.server.kit import jobs
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.policy import keys, values
from gpuaas.server.scheduling import calendar, occupancy
from gpuaas.server.scheduling.model import Occupant

JOB = "allocations.preempt"


async def give_notice(tx: Transaction, guests: Collection[Occupant]) -> None:
    for guest in guests:
        occupancy.give_notice(tx, guest.id)
    if guests:
        await jobs.enqueue(tx, JOB)


async def stop_those_given_notice(db: Database, _resource_id: str = "") -> None:
    for row in await db.rows(
        """SELECT t.id, t.allocation_id FROM occupancies o JOIN attempts t USING (id)
               JOIN allocations a ON a.id = t.allocation_id
           WHERE o.leaving AND a.status IN ('provisioning', 'active')"""
    ):
        async with db.transaction() as tx:
            allocation = await states.lock(tx, row["allocation_id"])
            if allocation.attempt_id == row["id"] and allocation.status in (
                Status.PROVISIONING,
                Status.ACTIVE,
            ):
                reason = "Other work needed its GPUs." + " It will start again." * allocation.requeue
                allocation = await lifecycle.release(tx, allocation, "preempted", reason, with_grace=True)
                states.announce(tx, allocation, "provisioning.preempted")


async def clear_for_maintenance(db: Database) -> None:
    soon = """SELECT o.id FROM maintenance_windows w JOIN occupancies o USING (node_id)
              WHERE w.starts_at <= $1::timestamptz + make_interval(secs => $2) AND w.ends_at > $1
                  AND o.claim_id IS NULL AND NOT o.leaving"""
    grace = (await values.current(db)).get(keys.GRACE)
    if await db.rows(soon, db.now(), grace):
        async with db.transaction() as tx:
            await calendar.lock(tx)
            for row in await tx.rows(soon, tx.now(), grace):
                occupancy.give_notice(tx, row["id"])
    await stop_those_given_notice(db)
