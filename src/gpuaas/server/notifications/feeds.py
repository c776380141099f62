"""What a live connection is sent. A feed reads the database from a position, so any replica can resume it."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from starlette.datastructures import Headers

from gpuaas.server.delivery import fan_out
from gpuaas.server.identity import members, tokens
from gpuaas.server.kit import access, events
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.errors import Conflict, Forbidden, Invalid
from gpuaas.server.notifications import inbox
from gpuaas.wire.delivery import Notification
from gpuaas.wire.resources import Event

MAX_PER_PRINCIPAL = 32
HEARTBEAT_SECONDS = 15
_POSITION = re.compile(rf"({inbox.POSITION})(?:-({events.POSITION}))?")
open_feeds: Counter[str] = Counter()
"""In this process, by principal."""


@dataclass(frozen=True)
class Position:
    notifications: str
    events: str | None
    """None in a feed without events."""

    def __str__(self) -> str:
        return f"{self.notifications}-{self.events}" if self.events else self.notifications


@dataclass(frozen=True)
class Item:
    position: Position
    content: Event | Notification | None
    """None at the start, and as a heartbeat."""


async def starting_point(db: Reader, caller: Caller, given: str | None, *, with_events: bool) -> Position:
    if open_feeds[caller.principal_id] >= MAX_PER_PRINCIPAL:
        message = f"You may have {MAX_PER_PRINCIPAL} streams open. Close one."
        raise Conflict("quota_exceeded", message, limit=MAX_PER_PRINCIPAL)
    now = await events.present_position(db) if with_events else None
    latest = await inbox.present_position(db, caller.principal_id)
    if not given:
        return Position(latest, now)
    match = _POSITION.fullmatch(given)
    if not match or (match[2] and not with_events):
        raise Invalid(
            "The position is not one from this stream. Pass the last one unchanged, or leave it out."
        )
    # A position from the future is from before a restore. Nothing would ever follow it.
    return Position(
        min(match[1], latest, key=int),
        now and min(match[2] or "0.0", now, key=lambda at: int(at.partition(".")[0])),
    )


async def follow(
    db: Reader,
    caller: Caller,
    headers: Headers,
    position: Position,
    seconds: float,
    *,
    everyones: bool = False,
) -> AsyncGenerator[Item]:
    """Until the time is up or the server stops. Raises a refusal as soon as the caller has lost access."""
    signals, loop = db.process.signals, asyncio.get_running_loop()
    deadline = loop.time() + seconds
    topics = [members.ACCESS_CHANGED, inbox.topic(caller.principal_id)]
    if position.events:
        topics.append(fan_out.ANY_EVENT if everyones else fan_out.topic(caller.org_id))
    with ExitStack() as stack:
        wakers = [stack.enter_context(signals.watch(topic)) for topic in topics]
        stack.callback(_closed, caller.principal_id)
        open_feeds[caller.principal_id] += 1
        yield Item(position, None)
        beat_at = loop.time() + HEARTBEAT_SECONDS
        while not signals.closing:
            for waker in wakers:
                waker.clear()
            items = await _read(db, caller, headers, position, everyones)
            for item in items:
                position = item.position
                yield item
            if items:
                continue
            if loop.time() >= deadline:
                return
            await _any_set(wakers, min(beat_at, deadline) - loop.time())
            if loop.time() >= beat_at:
                beat_at = loop.time() + HEARTBEAT_SECONDS
                yield Item(position, None)


async def _read(
    db: Reader, opener: Caller, headers: Headers, position: Position, everyones: bool
) -> list[Item]:
    caller = await tokens.authenticate(db, headers)
    items = []
    if position.events and everyones:
        access.require(caller, Access.OPS, "admin:read")
        for at, event in await events.of_everyone(db, position.events):
            items.append(Item(position := replace(position, events=at), event))
    elif position.events:
        access.require(caller, Access.VIEWER, "events:read")
        if caller.project_id != opener.project_id:
            raise Forbidden(
                "insufficient_permissions", "Your default project has changed. Open the stream again."
            )
        for at, event in await events.of_project(
            db, caller.org_id, caller.project_id, position.events, with_org=bool(caller.org_role)
        ):
            items.append(Item(position := replace(position, events=at), event))
    # A service account, or a token for events alone, still gets the events.
    with suppress(*([Forbidden] if position.events else [])):
        access.require(caller, Access.SELF, "notifications:read")
        for at, notification in await inbox.after(db, caller.principal_id, position.notifications):
            items.append(Item(position := replace(position, notifications=at), notification))
    return items


async def _any_set(wakers: list[asyncio.Event], seconds: float) -> None:
    waits = [asyncio.create_task(waker.wait()) for waker in wakers]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()


def _closed(principal_id: str) -> None:
    open_feeds[principal_id] -= 1
    if not open_feeds[principal_id]:
        del open_feeds[principal_id]
