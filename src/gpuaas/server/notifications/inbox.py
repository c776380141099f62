"""Each user's stored notifications."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from gpuaas.server.delivery import mail
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.notifications import preferences
from gpuaas.wire.delivery import Notification, Tally
from gpuaas.wire.resources import Page

POSITION = r"[0-9]{1,18}"
MAILS_PER_HOUR = 10
"""To one user, of one type. A thousand failed jobs must not become a thousand mails."""
_KEPT = timedelta(days=90)
_FIELDS = "id, type, title, text, resource_id, project_id, created_at, read_at"


@dataclass(frozen=True)
class Notice:
    cause: str
    """Nobody is told twice of one cause."""
    type: str
    title: str
    text: str
    resource_id: str
    project_id: str | None
    user_ids: Sequence[str]


def topic(user_id: str) -> str:
    return f"notifications:{user_id}"


async def post(tx: Transaction, notices: Sequence[Notice]) -> None:
    if not (user_ids := list({user_id for notice in notices for user_id in notice.user_ids})):
        return
    # One writer at a time makes the order of `sequence` that of the commits, so a stream can follow it.
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas notifications'))")
    chosen = await preferences.chosen(tx, user_ids)
    users = await tx.rows("SELECT id, email FROM users WHERE id = ANY($1)", user_ids)
    addresses = {user["id"]: user["email"] for user in users} if tx.process.settings.smtp_url else {}
    for notice in notices:
        for user_id in notice.user_ids:
            wish = chosen.get((user_id, notice.type), preferences.DEFAULTS[notice.type])
            await _store(tx, notice, user_id, wish.in_app, addresses.get(user_id) if wish.email else None)


async def _store(tx: Transaction, notice: Notice, user_id: str, in_app: bool, address: str | None) -> None:
    notification_id = new_id()
    mailed = await tx.value(
        """INSERT INTO notifications (id, user_id, cause, type, title, text, resource_id, project_id, created_at,
               in_app, mailed)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11 AND $12 > (
               SELECT count(*) FROM notifications
               WHERE user_id = $2 AND mailed AND type = $4 AND created_at > $9::timestamptz - interval '1 hour'))
           ON CONFLICT (cause, user_id) DO NOTHING RETURNING mailed""",
        *(notification_id, user_id, notice.cause, notice.type, notice.title, notice.text, notice.resource_id),
        *(notice.project_id, tx.now(), in_app, bool(address), MAILS_PER_HOUR),
    )
    tx.signal(topic(user_id))
    if mailed and address:
        text = f"{notice.text}\n\nTo stop mail like this: gpuaas notifications set {notice.type} --no-email\n"
        mail.send(
            tx, notification_id, notice.type, mail.Mail(address, f"[gpuaas] {notice.title}", text, tx.now())
        )


async def list_own(db: Reader, paging: PageRequest, user_id: str, *, unread: bool) -> Page[Notification]:
    rows = await db.rows(
        f"""SELECT {_FIELDS} FROM notifications
            WHERE user_id = $1 AND in_app AND id < $2 AND (read_at IS NULL OR NOT $3) ORDER BY id DESC LIMIT $4""",
        *(user_id, paging.before_id, unread, paging.limit),
    )
    return paging.page(rows, lambda row: Notification(**row))


async def present_position(db: Reader, user_id: str) -> str:
    return str(
        await db.value("SELECT coalesce(max(sequence), 0) FROM notifications WHERE user_id = $1", user_id)
    )


async def after(db: Reader, user_id: str, position: str) -> list[tuple[str, Notification]]:
    rows = await db.rows(
        f"""SELECT {_FIELDS}, sequence FROM notifications
            WHERE user_id = $1 AND in_app AND sequence > $2 ORDER BY sequence LIMIT 500""",
        *(user_id, int(position)),
    )
    return [(str((fields := dict(row)).pop("sequence")), Notification(**fields)) for row in rows]


async def mark(tx: Transaction, user_id: str, notification_id: str, *, read: bool) -> Notification:
    row = await tx.row(
        f"""UPDATE notifications SET read_at = CASE WHEN $3 THEN coalesce(read_at, $4) END
            WHERE user_id = $1 AND in_app AND id = $2 RETURNING {_FIELDS}""",
        *(user_id, id_or_none(notification_id), read, tx.now()),
    )
    if not row:
        raise NotFound("notification", notification_id, "`gpuaas notifications list` shows yours.")
    return Notification(**row)


async def mark_all_read(tx: Transaction, user_id: str) -> Tally:
    count = await tx.value(
        """WITH marked AS (
               UPDATE notifications SET read_at = $2 WHERE user_id = $1 AND in_app AND read_at IS NULL RETURNING 1)
           SELECT count(*) FROM marked""",
        *(user_id, tx.now()),
    )
    return Tally(id=user_id, count=count)


async def forget_old_notifications(db: Database) -> None:
    async with db.transaction() as tx:
        await tx.execute("DELETE FROM notifications WHERE created_at < $1", tx.now() - _KEPT)
