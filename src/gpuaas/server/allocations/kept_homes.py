"""The home of an allocation that has ended stays on its node for some days, if there is anything in it."""

from datetime import timedelta

from gpuaas.server.allocations.states import FINAL, Allocation
from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.policy import keys, values
from gpuaas.server.storage import node_files
from gpuaas.server.storage.node_files import Source
from gpuaas.wire import resources
from gpuaas.wire.workloads import HomePlace


async def days(db: Reader, allocation: Allocation) -> int:
    return (await values.current(db)).get(keys.KEEP_HOME, allocation.org_id, allocation.project_id)


async def record(tx: Transaction, allocation: Allocation) -> None:
    tx.write(
        "UPDATE attempts SET home_kept_until = coalesce(home_kept_until, $2) WHERE id = $1",
        *(allocation.attempt_id, tx.now() + timedelta(days=await days(tx, allocation))),
    )


async def source(db: Reader, allocation: resources.Allocation) -> Source:
    if allocation.files_kept_until is None and allocation.status not in FINAL:
        raise Conflict(
            "allocation_not_ended",
            f"{allocation.name} is {allocation.status}. Wait for its end, or copy from it over SSH.",
        )
    if allocation.files_kept_until is None:
        raise NotFound(
            "kept_home",
            None,
            f"The home of {allocation.name} was empty, has been deleted, or is past its time ({keys.KEEP_HOME.name}).",
        )
    attempt_id, node_id = await db.one(
        "SELECT attempt_id, node_id FROM allocations WHERE id = $1", allocation.id
    )
    return Source(node_id, HomePlace(attempt_id))


async def discard(tx: Transaction, allocation: resources.Allocation) -> None:
    """Its time is up now. Doing so again, or to one without files, changes nothing."""
    if allocation.files_kept_until or allocation.status not in FINAL:
        await source(tx, allocation)
        tx.write(
            "UPDATE attempts SET home_kept_until = $2 WHERE allocation_id = $1 AND home_kept_until > $2",
            *(allocation.id, tx.now()),
        )


def give_up_node(tx: Transaction, node_id: str) -> None:
    tx.write(
        "UPDATE attempts SET home_kept_until = NULL WHERE home_kept_until IS NOT NULL AND node_id = $1",
        node_id,
    )


async def erase_expired(db: Database) -> None:
    async def erase(row: Row) -> None:
        await node_files.erase(db, Source(row["node_id"], HomePlace(row["id"])))
        await db.pool.execute("UPDATE attempts SET home_kept_until = NULL WHERE id = $1", row["id"])

    rows = await db.rows(
        """SELECT t.id, t.node_id FROM attempts t JOIN nodes n ON n.id = t.node_id
           WHERE t.home_kept_until <= $1 AND n.status IN ('active', 'draining') ORDER BY random() LIMIT 500""",
        db.now(),
    )
    await node_files.do_chores(rows, erase)
