"""A project's bookings as iCalendar. A calendar app cannot sign in, so it gets a link that opens this alone."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta

from gpuaas.server.identity import members, tokens
from gpuaas.server.kit.access import Caller, Role
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, Forbidden, NotFound, Unauthenticated
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.kit.routing import PREFIX
from gpuaas.server.reservations import occurrences
from gpuaas.server.reservations.occurrences import Occurrence, Status
from gpuaas.wire.calendar import CalendarFeed, NewCalendarFeed
from gpuaas.wire.resources import Page

PATH = "auth/calendar.ics"
_KEPT_FOR = timedelta(days=90)
_MOST_PER_USER, _MOST_CANCELLED = 20, 400
_STATUSES = {Status.PENDING: "TENTATIVE", Status.CANCELLED: "CANCELLED"}


async def create(tx: Transaction, caller: Caller) -> NewCalendarFeed:
    if caller.platform_role is None:
        raise Forbidden(
            "insufficient_permissions", "A service account has no calendar. It can read reservations.ics."
        )
    mine = "SELECT count(*) FROM calendar_feeds WHERE project_id = $1 AND principal_id = $2"
    if await tx.value(mine, caller.project_id, caller.principal_id) >= _MOST_PER_USER:
        raise Conflict(
            "quota_exceeded", f"You may have {_MOST_PER_USER} feeds. Revoke one.", limit=_MOST_PER_USER
        )
    token = tokens.new_secret("gpuc")
    row = await tx.one(
        "INSERT INTO calendar_feeds VALUES ($1, $2, $3, $4, $5, $6) RETURNING *",
        *(new_id(), caller.org_id, caller.project_id, caller.principal_id, tokens.digest(token), tx.now()),
    )
    return NewCalendarFeed(**vars(_present(row)), path=f"{PREFIX}{PATH}?token={token}")


def _whose(caller: Caller) -> str | None:
    """A project's admins see everyone's."""
    return None if caller.role and caller.role.rank >= Role.ADMIN.rank else caller.principal_id


async def list_feeds(db: Reader, paging: PageRequest, caller: Caller) -> Page[CalendarFeed]:
    rows = await db.rows(
        """SELECT * FROM calendar_feeds WHERE project_id = $1 AND principal_id = coalesce($2, principal_id) AND id > $3
           ORDER BY id LIMIT $4""",
        *(caller.project_id, _whose(caller), paging.after_id, paging.limit),
    )
    return paging.page(rows, _present)


async def revoke(tx: Transaction, caller: Caller, feed_id: str) -> None:
    if not await tx.value(
        """DELETE FROM calendar_feeds WHERE id = $1 AND project_id = $2 AND principal_id = coalesce($3, principal_id)
           RETURNING true""",
        *(id_or_none(feed_id), caller.project_id, _whose(caller)),
    ):
        raise NotFound("calendar_feed", feed_id, "`gpuaas reservations feeds` shows yours.")


async def project_of(db: Reader, token: str) -> str:
    """The link works for as long as its maker is in the project."""
    row = await db.row("SELECT * FROM calendar_feeds WHERE sha256 = $1", tokens.digest(token))
    if not row or row["principal_id"] not in await members.users_of(db, row["org_id"], row["project_id"]):
        raise Unauthenticated(
            "token_invalid", "This link is not valid. Make one with `gpuaas reservations feed`."
        )
    return str(row["project_id"])


def _present(row: Row) -> CalendarFeed:
    return CalendarFeed(
        id=row["id"],
        project_id=row["project_id"],
        created_by=row["principal_id"],
        created_at=row["created_at"],
    )


async def ics(db: Reader, project_id: str) -> bytes:
    """The latest cancelled ones are listed as such, so that an app takes them off."""
    listed = f"{occurrences.SELECT} WHERE project_id = $1 AND ends_at > $2"
    rows = await db.rows(
        f"""({listed} AND status <> 'cancelled') UNION ALL
            ({listed} AND status = 'cancelled' ORDER BY o.id DESC LIMIT {_MOST_CANCELLED}) ORDER BY starts_at, id""",
        *(project_id, db.now() - _KEPT_FOR),
    )
    name = await db.value("SELECT name FROM projects WHERE id = $1", project_id)
    return await asyncio.to_thread(_written, name, list(map(Occurrence.of, rows)), db.now())


def _written(project: str, listed: Sequence[Occurrence], now: datetime) -> bytes:
    import icalendar

    feed = icalendar.Calendar(PRODID="-//gpuaas//bookings//EN", VERSION="2.0")
    feed.add("X-WR-CALNAME", f"GPU bookings of {project}")
    for each in listed:
        event, gpus = icalendar.Event(), each.gpus * each.nodes
        details = {
            "UID": each.id,
            "DTSTAMP": now,
            "DTSTART": each.starts_at,
            "DTEND": each.ends_at,
            "SEQUENCE": each.version - 1,
            "STATUS": _STATUSES.get(each.status, "CONFIRMED"),
            "SUMMARY": f"{each.name}: {f'{gpus} x ' if gpus else ''}{each.sku}",
            "DESCRIPTION": each.reason or f"Use it with: gpuaas run --reservation {each.id} -- COMMAND",
        }
        for key, value in details.items():
            event.add(key, value)
        feed.add_component(event)
    return bytes(feed.to_ical())
