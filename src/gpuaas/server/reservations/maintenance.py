"""A maintenance window claims a whole node, whatever slots it has by then."""

from datetime import UTC, datetime
from functools import partial

from gpuaas.server.billing import holds, meters
from gpuaas.server.fleet import nodes
from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.policy import keys
from gpuaas.server.reservations import occurrences, times
from gpuaas.server.reservations.board import Board, drafted
from gpuaas.server.reservations.occurrences import Occurrence, Status
from gpuaas.server.scheduling import calendar, claims
from gpuaas.server.scheduling.calendar import CalendarHooks
from gpuaas.server.scheduling.model import Hold, Market, Need, Plan, Purpose, Resources
from gpuaas.wire.calendar import MaintenanceWindow
from gpuaas.wire.calendar_requests import MaintenanceRequest
from gpuaas.wire.resources import Page

_WINDOWS = "SELECT w.*, n.name FROM maintenance_windows w JOIN nodes n ON n.id = w.node_id"
_WHY = ("maintenance", "Its node is needed for maintenance. Nothing is charged for the time that is lost.")


async def book(tx: Transaction, request: MaintenanceRequest) -> MaintenanceWindow:
    span = times.one_span(request.start, request.end, times.zone(request.time_zone), tx.now())
    await calendar.lock(tx)
    node_id, window_id = await nodes.find_id(tx, request.node), new_id()
    hold = Hold(span.start.timestamp(), span.end.timestamp(), 0, Resources(), Purpose.MAINTENANCE, window_id)
    board, (running, stranded) = await drafted(tx, partial(_clear, node_id=node_id, window=hold))
    if (running or stranded) and not request.force:
        raise Conflict(
            "node_in_use",
            f"Running work or started bookings ({len(running)}), or bookings that fit nowhere else "
            f"({len(stranded)}), are in the way. Choose a later time, or use force to cut them short and refund them.",
            running=len(running),
            bookings=len(stranded),
        )
    for each in stranded:
        await occurrences.close(tx, each, Status.CANCELLED, _WHY)
    board.store_moves(tx)
    for holder in running:
        await _cut_short(tx, board, holder, hold.start)
    need = Need(
        market=Market(""), gpus=0, resources=Resources(), start=hold.start, seconds=None, purpose=hold.purpose
    )
    await claims.make(tx, window_id, need, Plan(board.nodes[node_id], 0, hold.end), None, window_id)
    tx.write(
        "INSERT INTO maintenance_windows VALUES ($1, $2, $3, $4, $5, $6)",
        *(window_id, node_id, *span, request.reason, tx.now()),
    )
    await tx.process[CalendarHooks].changed(tx)
    return _present(await tx.one(f"{_WINDOWS} WHERE w.id = $1", window_id))


async def _clear(board: Board, node_id: str, window: Hold) -> tuple[list[Hold], list[Occurrence]]:
    there = board.without_movable(node_id).during(window.start, window.end)
    if any(hold.purpose is Purpose.MAINTENANCE for hold in there):
        raise Conflict(
            "maintenance_window_already_exists", "The node has a window at that time. Delete that first."
        )
    running = [hold for hold in there if hold.purpose in (Purpose.WORK, Purpose.BOOKING)]
    return running, await board.impose([(node_id, window)])


async def _cut_short(tx: Transaction, board: Board, hold: Hold, at: float) -> None:
    """An allocation follows its claim by itself."""
    if hold.purpose is Purpose.WORK:
        claims.set_end(tx, hold.id, max(at, hold.start + 1))
        return
    before = await occurrences.get(tx, await tx.value("SELECT holder_id FROM claims WHERE id = $1", hold.id))
    end = min(before.ends_at, datetime.fromtimestamp(at - board.policies.get(keys.CLEANUP), UTC))
    if before.status is not Status.ACTIVE or end <= tx.now():
        await occurrences.close(tx, before, Status.CANCELLED, _WHY)
        return
    price = meters.price(before.hourly_rate_micros, before.units, end - before.starts_at)
    meters.set_end(tx, before.id, end)
    if before.hold_id:
        await holds.give_back(tx, before.hold_id, before.price_micros - price)
    for claim_id in await claims.held_by(tx, before.id):
        claims.set_end(tx, claim_id, at)
    after = occurrences.change(
        tx, before, ends_at=end, price_micros=price, due_at=min(end, before.due_at or end)
    )
    if end < before.ends_at:
        occurrences.announce(tx, after, "reservations.shortened")


async def delete(tx: Transaction, window_id: str) -> None:
    await calendar.lock(tx)
    if not await tx.value(
        "DELETE FROM maintenance_windows WHERE id = $1 RETURNING true", id_or_none(window_id)
    ):
        raise NotFound(
            "maintenance_window", window_id, "`gpuaas admin maintenance list` shows those to come."
        )
    await claims.end(tx, [window_id])
    await tx.process[CalendarHooks].changed(tx)


async def forget_past(db: Database) -> None:
    """Their claims stay, as history."""
    past = "SELECT id FROM maintenance_windows WHERE ends_at <= $1"
    if await db.rows(past, db.now()):
        async with db.transaction() as tx:
            await calendar.lock(tx)
            for row in await tx.rows(past, tx.now()):
                await delete(tx, row["id"])


async def list_windows(db: Reader, paging: PageRequest) -> Page[MaintenanceWindow]:
    sql = f"{_WINDOWS} WHERE w.id > $1 AND ends_at > $2 ORDER BY w.id LIMIT $3"
    return paging.page(await db.rows(sql, paging.after_id, db.now(), paging.limit), _present)


def _present(row: Row) -> MaintenanceWindow:
    return MaintenanceWindow(
        id=row["id"],
        node_id=row["node_id"],
        node_name=row["name"],
        start=row["starts_at"],
        end=row["ends_at"],
        reason=row["reason"],
    )
