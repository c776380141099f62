"""A feed as server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec
from fastapi.responses import StreamingResponse
from starlette.types import Send

from gpuaas.server.kit.db import UNREACHABLE
from gpuaas.server.kit.errors import Refusal
from gpuaas.server.notifications.feeds import Item
from gpuaas.wire.delivery import Notification

MEDIA_TYPE = "text/event-stream"


class EventStream(StreamingResponse):
    def __init__(self, feed: AsyncGenerator[Item]) -> None:
        self._blocks = _blocks(feed)
        # The second header stops nginx from holding events back.
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        super().__init__(self._blocks, media_type=MEDIA_TYPE, headers=headers)

    async def stream_response(self, send: Send) -> None:
        async with aclosing(self._blocks):
            await super().stream_response(send)


async def _blocks(feed: AsyncGenerator[Item]) -> AsyncGenerator[bytes]:
    """On a fault the stream just ends. The client connects again, and hears why from the status."""
    with suppress(Refusal, *UNREACHABLE):
        async with aclosing(feed):
            async for item in feed:
                name = b"event: notification\n" if isinstance(item.content, Notification) else b""
                # A block without data moves the client's Last-Event-ID, and raises no event there.
                data = b"data: %b\n" % msgspec.json.encode(item.content) if item.content else b""
                yield b"id: %b\n%b%b\n" % (str(item.position).encode(), name, data)
