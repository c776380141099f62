"""What each receiver has yet to take. Every receiver has a queue of its own, so none waits for another.

A message that fails backs off, and a receiver that is down is paused as a whole, so that a backlog does not
hammer it. Dead letters stay in the queue, behind everything else, and are offered again every few minutes.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

import msgspec

from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.server.kit.ids import new_id

NATS, MAIL, WEBHOOK = "nats", "mail", "webhook"
TOPIC = "deliveries"
MAX_ATTEMPTS = 8
TURN_SECONDS = 3
"""After this long, a webhook starts no further delivery until others have had their turn."""
_LONGEST_PAUSE_SECONDS = 60
_LONGEST_WAIT = timedelta(hours=1)
_PROBE_EVERY = timedelta(minutes=5)
_KEPT = timedelta(days=30)


@dataclass(frozen=True)
class Delivery:
    id: str
    message_id: str
    type: str
    body: bytes
    attempts: int
    dead: bool


class Fault(Enum):
    DOWN = auto()
    """The receiver would take no other message either."""
    REFUSED = auto()
    """It does not take this message now."""
    REJECTED = auto()
    """It will never take this message."""
    GONE = auto()
    """It wants no more messages."""


@dataclass(frozen=True)
class Failure:
    fault: Fault
    error: str
    retry_after_seconds: int = 0


Outcomes = Sequence[Failure | None]
"""For a batch, in order, as far as it was tried. None is success."""


def add(tx: Transaction, receiver_id: str, message_id: str, message_type: str, message: object) -> None:
    tx.write(
        """INSERT INTO deliveries (id, receiver_id, message_id, type, body, queued_at, due_at)
           VALUES ($1, $2, $3, $4, $5, $6, $6)""",
        *(new_id(), receiver_id, message_id, message_type, msgspec.json.encode(message), tx.now()),
    )
    tx.signal(TOPIC)


_DUE = """SELECT id, message_id, type, body, attempts, dead_at IS NOT NULL AS dead FROM deliveries
          WHERE receiver_id = r.id AND dead_at IS {} AND due_at <= $1 ORDER BY due_at, id"""
_LIVE, _DEAD = _DUE.format("NULL"), _DUE.format("NOT NULL")
_READY = "r.enabled AND r.resume_at <= $1"


async def receivers_with_work(db: Reader, kinds: Sequence[str]) -> list[Row]:
    return await db.rows(
        f"""SELECT id, kind, failures, (SELECT org_id FROM webhooks w WHERE w.id = (
                    CASE WHEN r.kind = '{WEBHOOK}' THEN r.id END)::uuid) FROM receivers r
            WHERE {_READY} AND kind = ANY($2) AND (EXISTS ({_LIVE}) OR probe_at <= $1 AND EXISTS ({_DEAD}))
            ORDER BY failures, resume_at""",
        *(db.now(), kinds),
    )


async def next_batch(db: Reader, receiver_id: str, size: int) -> list[Delivery]:
    for due, condition in ((_LIVE, "true"), (_DEAD, "r.probe_at <= $1")):
        if rows := await db.rows(
            f"SELECT d.* FROM receivers r, LATERAL ({due} LIMIT $3) d WHERE r.id = $2 AND {_READY} AND {condition}",
            *(db.now(), receiver_id, size),
        ):
            return [Delivery(**row) for row in rows]
    return []


async def settle(
    tx: Transaction, receiver_id: str, batch: Sequence[Delivery], outcomes: Outcomes
) -> list[Row]:
    """Record what came of a batch. Returns the deliveries that this made dead letters."""
    failures = await tx.value("SELECT failures FROM receivers WHERE id = $1 FOR NO KEY UPDATE", receiver_id)
    if failures is None:
        return []
    tried = list(zip(batch, outcomes, strict=False))
    if taken := [delivery.id for delivery, failure in tried if failure is None]:
        tx.write("DELETE FROM deliveries WHERE id = ANY($1)", taken)
        tx.write(
            """UPDATE receivers SET failures = 0, last_error = NULL, last_success_at = $2, resume_at = $2,
                   probe_at = CASE WHEN failures > 0 THEN $2 ELSE probe_at END WHERE id = $1""",
            *(receiver_id, tx.now()),
        )
        failures = 0
    failed = [(delivery, failure) for delivery, failure in tried if failure]
    if not failed:
        return []
    for delivery, failure in tx.side_by_side(failed):
        _back_off(tx, delivery, failure)
    last = failed[-1][1]
    died: list[Row] = []
    if not batch[0].dead:
        _pause(tx, receiver_id, failures + 1, last)
        died = await _give_up(tx, receiver_id, last)
    tx.write(
        """UPDATE receivers SET last_error = $2, enabled = enabled AND $3, probe_at = coalesce($4, probe_at)
           WHERE id = $1""",
        *(receiver_id, last.error, last.fault is not Fault.GONE),
        tx.now() + _PROBE_EVERY if died or batch[0].dead else None,
    )
    return died


def _jittered(seconds: float) -> timedelta:
    return timedelta(seconds=seconds * random.uniform(0.8, 1))


def _back_off(tx: Transaction, delivery: Delivery, failure: Failure) -> None:
    spent = delivery.dead or delivery.attempts + 1 >= MAX_ATTEMPTS
    due_at = tx.now() + _jittered(0 if spent else 3**delivery.attempts)
    tx.write(
        "UPDATE deliveries SET attempts = attempts + 1, last_error = $2, due_at = $3 WHERE id = $1",
        *(delivery.id, failure.error, None if failure.fault in (Fault.REJECTED, Fault.GONE) else due_at),
    )


def _pause(tx: Transaction, receiver_id: str, failures: int, failure: Failure) -> None:
    seconds = min(2 ** min(failures - 1, 16), _LONGEST_PAUSE_SECONDS) if failure.fault is Fault.DOWN else 0
    pause = max(_jittered(seconds), min(timedelta(seconds=failure.retry_after_seconds), _LONGEST_WAIT))
    tx.write(
        "UPDATE receivers SET failures = $2, resume_at = $3 WHERE id = $1",
        receiver_id,
        failures,
        tx.now() + pause,
    )


async def _give_up(tx: Transaction, receiver_id: str, failure: Failure) -> list[Row]:
    """Behind a receiver that is down, most messages never get a try, so they die of age."""
    too_old = tx.now() - _LONGEST_WAIT if failure.fault is Fault.DOWN else None
    return await tx.rows(
        """UPDATE deliveries SET dead_at = $2, last_error = coalesce(last_error, $3)
           WHERE receiver_id = $1 AND dead_at IS NULL AND (attempts >= $4 OR due_at IS NULL OR queued_at <= $5)
           RETURNING id, message_id, type, last_error""",
        *(receiver_id, tx.now(), failure.error, MAX_ATTEMPTS, too_old),
    )


async def wake(tx: Transaction, receiver_id: str) -> None:
    """Someone says that the receiver is worth trying now."""
    await tx.execute(
        "UPDATE receivers SET resume_at = $2, probe_at = $2 WHERE id = $1", receiver_id, tx.now()
    )
    tx.signal(TOPIC)


async def forget_old_deliveries(db: Database) -> None:
    async with db.transaction() as tx:
        await tx.execute("DELETE FROM deliveries WHERE coalesce(dead_at, queued_at) < $1", tx.now() - _KEPT)
