"""Workloads that do not see their GPUs. At the start they get one more try; later their owners are told."""

from collections.abc import Mapping, Sequence

from gpuaas.server.allocations import extras, lifecycle, states, turns
from gpuaas.server.allocations.states import Allocation, Status
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Database, Row, Transaction
from gpuaas.server.kit.errors import Refusal
from gpuaas.server.policy import values
from gpuaas.server.scheduling import offers, room, snapshot
from gpuaas.wire.protocol import NOT_READY


async def try_elsewhere(tx: Transaction, allocation: Allocation, reason: str) -> bool:
    """False if this was its second try, or nothing else could take it. Its node has proved the clean-up.

    The cards stay on sale, since the image may be at fault. Groups and bookings are tied to their slots.
    """
    row = await tx.one(
        f"""SELECT a.sku, a.org_id, a.placement, t.gpu_ids, {offers.sells("a")}
            FROM allocations a JOIN attempts t ON t.id = a.attempt_id WHERE a.id = $1""",
        allocation.id,
    )
    assert allocation.node_id
    events.emit(tx, "nodes.gpu_not_ready", allocation.node_id, gpu_ids=row["gpu_ids"], reason=reason)
    if allocation.group_id or allocation.occurrence_id or "avoid" in (row["placement"] or {}):
        return False
    # Fake GPUs and PCI addresses repeat from node to node.
    avoid = [f"{allocation.node_id} {unit.partition('/')[0]}" for unit in row["gpu_ids"]]
    placement, calendar = {**(row["placement"] or {}), "avoid": avoid}, await snapshot.load(tx)
    try:
        found = await extras.look_up(
            tx, allocation, offers.market_of({**row, "placement": placement}, calendar)
        )
    except Refusal:
        return False
    need = turns.need_of(await values.current(tx), allocation, found.market, tx.now().timestamp())
    if not any(isinstance(room.suited(need, node.machine), int) for node in calendar.nodes.values()):
        return False
    tx.write("UPDATE allocations SET placement = $2 WHERE id = $1", allocation.id, placement)
    await lifecycle.requeue(tx, states.change(tx, allocation, reason_code=NOT_READY, reason=reason))
    await lifecycle.vacate(tx, allocation)
    return True


async def record(db: Database, rows: Sequence[Row], complaints: Mapping[str, str | None]) -> None:
    """`rows` are a node's active allocations."""
    for row in rows:
        if (complaint := complaints.get(row["attempt_id"], row["degraded"])) == row["degraded"]:
            continue
        async with db.transaction() as tx:
            allocation = await states.lock(tx, row["id"])
            if allocation.status is Status.ACTIVE and allocation.attempt_id == row["attempt_id"]:
                tx.write("UPDATE allocations SET degraded = $2 WHERE id = $1", allocation.id, complaint)
                if not (complaint and row["degraded"]):
                    states.announce(
                        tx, allocation, "provisioning.degraded" if complaint else "provisioning.recovered"
                    )
