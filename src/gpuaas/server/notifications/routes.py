from typing import Annotated

from fastapi import Header, Query, Request, Response

from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.server.notifications import feeds, inbox, preferences, sse
from gpuaas.wire.delivery import Notification, NotificationPreference, Tally
from gpuaas.wire.delivery_requests import NotificationChange, PreferenceChange
from gpuaas.wire.resources import Page

api = Routes("notifications", Access.SELF)
live = Routes("events", Access.VIEWER)
admin = Routes("events", Access.OPS)

_After = Annotated[
    str | None, Query(description="The last `id` received, or 0 for everything. Without it, from now.")
]
_LastEventId = Annotated[str | None, Header(description="As `after`, which it overrides.")]
_Timeout = Annotated[int, Query(ge=0, le=86400, description="End after so many seconds, once all is sent.")]


@api.get("notifications")
async def list_notifications(
    db: Reader, caller: Caller, paging: Paging, unread: bool = False
) -> Page[Notification]:
    """Newest first."""
    return await inbox.list_own(db, paging, caller.principal_id, unread=unread)


@api.change("PATCH", "notifications/{id}", "notification.mark")
async def mark_notification(
    tx: Transaction, caller: Caller, id: str, body: NotificationChange
) -> Notification:
    return await inbox.mark(tx, caller.principal_id, id, read=body.read)


@api.change("POST", "notifications/read", "notification.mark_all")
async def mark_notifications_read(tx: Transaction, caller: Caller) -> Tally:
    return await inbox.mark_all_read(tx, caller.principal_id)


@api.get("notifications/preferences")
async def list_notification_preferences(
    db: Reader, caller: Caller, paging: Paging
) -> Page[NotificationPreference]:
    return await preferences.list_preferences(db, paging, caller.principal_id)


@api.change("PATCH", "notifications/preferences/{type}", "notification.set_preference")
async def change_notification_preference(
    tx: Transaction, caller: Caller, type: str, body: PreferenceChange
) -> NotificationPreference:
    return await preferences.change(tx, caller.principal_id, type, body)


@api.get("notifications/stream", media_type=sse.MEDIA_TYPE)
async def stream_notifications(
    db: Reader,
    caller: Caller,
    request: Request,
    after: _After = None,
    last_event_id: _LastEventId = None,
    timeout: _Timeout = 3600,
) -> Response:
    """Your notifications, as server-sent events."""
    start = await feeds.starting_point(db, caller, last_event_id or after, with_events=False)
    return sse.EventStream(feeds.follow(db, caller, request.headers, start, timeout))


@live.get("events/stream", media_type=sse.MEDIA_TYPE)
async def stream_events(
    db: Reader,
    caller: Caller,
    request: Request,
    after: _After = None,
    last_event_id: _LastEventId = None,
    timeout: _Timeout = 3600,
) -> Response:
    """The events of the current project and of its org, and your notifications, as server-sent events."""
    start = await feeds.starting_point(db, caller, last_event_id or after, with_events=True)
    return sse.EventStream(feeds.follow(db, caller, request.headers, start, timeout))


@admin.get("admin/events/stream", media_type=sse.MEDIA_TYPE)
async def stream_all_events(
    db: Reader,
    caller: Caller,
    request: Request,
    after: _After = None,
    last_event_id: _LastEventId = None,
    timeout: _Timeout = 3600,
) -> Response:
    """The events of all projects and of the platform, and your notifications, as server-sent events."""
    start = await feeds.starting_point(db, caller, last_event_id or after, with_events=True)
    return sse.EventStream(feeds.follow(db, caller, request.headers, start, timeout, everyones=True))
