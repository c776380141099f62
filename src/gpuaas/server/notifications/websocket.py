"""/ws/notifications."""

import asyncio
import math
from contextlib import aclosing, suppress

import msgspec
from starlette.datastructures import Headers
from starlette.websockets import WebSocket, WebSocketDisconnect

from gpuaas.server.identity import tokens
from gpuaas.server.kit import access, sockets
from gpuaas.server.kit.access import Access
from gpuaas.server.kit.db import UNREACHABLE, Reader
from gpuaas.server.kit.errors import Refusal
from gpuaas.server.kit.routing import Door, Lane, address_of
from gpuaas.server.notifications import feeds
from gpuaas.wire.delivery import Notification, NotificationFrame

PATH = "/ws/notifications"
_TRY_LATER = 1013


async def serve(socket: WebSocket) -> None:
    token = await sockets.accept(socket)
    headers = Headers({"authorization": socket.headers.get("authorization") or f"Bearer {token}"})
    sending = asyncio.create_task(_send(socket.app.state.db, socket, headers))
    try:
        while (await socket.receive())["type"] != "websocket.disconnect":
            pass
    finally:
        sending.cancel()
        with suppress(asyncio.CancelledError, WebSocketDisconnect):
            await sending


async def _send(db: Reader, socket: WebSocket, headers: Headers) -> None:
    code, reason = 1011, "internal_error"
    try:
        caller = await tokens.authenticate(db, headers)
        await db.process[Door].throttle(db, Lane.DEFAULT, caller, address_of(socket.scope))
        access.require(caller, Access.SELF, "notifications:read")
        start = await feeds.starting_point(db, caller, socket.query_params.get("after"), with_events=False)
        async with aclosing(feeds.follow(db, caller, headers, start, math.inf)) as feed:
            await _send_frame(socket, "ready", (await anext(feed)).position, None)
            async for item in feed:
                if isinstance(item.content, Notification):
                    await _send_frame(socket, "notification", item.position, item.content)
        code, reason = sockets.RESTARTING, "service_unavailable"
    except Refusal as refusal:
        code, reason = 4000 + refusal.status, refusal.code
    except UNREACHABLE:
        code, reason = _TRY_LATER, "service_unavailable"
    finally:
        await sockets.close(socket, code, reason)


async def _send_frame(
    socket: WebSocket, kind: str, position: feeds.Position, content: Notification | None
) -> None:
    frame = NotificationFrame(type=kind, position=str(position), notification=content)
    await socket.send_text(msgspec.json.encode(frame).decode())
