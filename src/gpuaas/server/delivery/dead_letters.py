"""Deliveries that ran out of retries: who hears of them, and how they are sent again."""

from collections.abc import Sequence

from gpuaas.server.delivery import queue
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import id_or_none
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.delivery import DeadLetter, Tally
from gpuaas.wire.events import DEAD_LETTERED, WEBHOOK_FAILING
from gpuaas.wire.resources import Page

_DEAD = """SELECT id, receiver_id AS receiver, message_id, type, attempts, last_error,
               due_at IS NOT NULL AS retried_by_itself, queued_at, dead_at
           FROM deliveries WHERE dead_at IS NOT NULL"""
_REVIVE = "UPDATE deliveries SET dead_at = NULL, attempts = 0, queued_at = $1, due_at = $1 WHERE dead_at IS NOT NULL"


async def announce(tx: Transaction, receiver_id: str, died: Sequence[Row]) -> None:
    for row in died:
        if tx.process.settings.nats_url and row["type"] != DEAD_LETTERED:
            about = {"message_id": row["message_id"], "message_type": row["type"], "error": row["last_error"]}
            notice = events.envelope(tx, DEAD_LETTERED, row["id"], receiver=receiver_id, **about)
            queue.add(tx, queue.NATS, notice.id, notice.type, notice)
    if webhook := await tx.row(
        f"""SELECT org_id, project_id FROM webhooks
            WHERE id = $1 AND NOT EXISTS ({_DEAD} AND receiver_id = $2 AND id <> ALL($3))""",
        *(id_or_none(receiver_id), receiver_id, [row["id"] for row in died]),
    ):
        events.emit(tx, WEBHOOK_FAILING, receiver_id, **webhook, error=died[-1]["last_error"])


async def list_dead(db: Reader, paging: PageRequest, receiver_id: str | None) -> Page[DeadLetter]:
    if receiver_id is not None:
        await _is_enabled(db, receiver_id)
    rows = await db.rows(
        f"{_DEAD} AND ($1::text IS NULL OR receiver_id = $1) AND id < $2 ORDER BY id DESC LIMIT $3",
        *(receiver_id, paging.before_id, paging.limit),
    )
    return paging.page(rows, lambda row: DeadLetter(**row))


async def get(db: Reader, letter_id: str) -> DeadLetter:
    row = await db.row(f"{_DEAD} AND id = $1", id_or_none(letter_id))
    if not row:
        raise NotFound("dead_letter", letter_id, "`gpuaas admin dead-letters list` shows them.")
    return DeadLetter(**row)


async def replay(tx: Transaction, letter_id: str) -> Tally:
    letter = await get(tx, letter_id)
    await _require_enabled(tx, letter.receiver)
    await queue.wake(tx, letter.receiver)
    return Tally(id=letter.id, count=await _revive(tx, "id = $2", letter.id))


async def replay_all(tx: Transaction, receiver_id: str | None) -> Tally:
    """Of one receiver, or of all that are enabled."""
    if receiver_id is not None:
        await _require_enabled(tx, receiver_id)
    rows = await tx.rows(
        f"""SELECT DISTINCT receiver FROM ({_DEAD}) d JOIN receivers r ON r.id = receiver AND r.enabled
            WHERE $1::text IS NULL OR receiver = $1 ORDER BY 1""",
        receiver_id,
    )
    receivers = [row["receiver"] for row in rows]
    for receiver in receivers:
        await queue.wake(tx, receiver)
    return Tally(id=receiver_id or "all", count=await _revive(tx, "receiver_id = ANY($2)", receivers))


async def _is_enabled(db: Reader, receiver_id: str) -> bool:
    enabled: bool | None = await db.value("SELECT enabled FROM receivers WHERE id = $1", receiver_id)
    if enabled is None:
        raise NotFound("receiver", receiver_id, "Give `nats`, `mail` or a webhook's id.")
    return enabled


async def _require_enabled(db: Reader, receiver_id: str) -> None:
    if not await _is_enabled(db, receiver_id):
        raise Conflict("invalid_transition", "The webhook is disabled. Enable it first.")


async def _revive(tx: Transaction, condition: str, argument: object) -> int:
    count: int = await tx.value(
        f"WITH revived AS ({_REVIVE} AND {condition} RETURNING 1) SELECT count(*) FROM revived",
        tx.now(),
        argument,
    )
    return count


async def discard(tx: Transaction, letter_id: str) -> None:
    await tx.execute("DELETE FROM deliveries WHERE id = $1", (await get(tx, letter_id)).id)
