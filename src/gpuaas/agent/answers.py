"""How whatever serves a stream says yes or no."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from websockets.asyncio.client import ClientConnection

from gpuaas.wire.streams import Answer


class Declined(Exception):
    """Raised before `accept`. The user gets its code and message, as a 409."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.answer = Answer(code, message)


async def accept(stream: ClientConnection) -> None:
    await stream.send(msgspec.msgpack.encode(Answer()))


@contextmanager
def entering() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Declined("allocation_unreachable", f"Cannot get into the allocation: {error}.") from error
