"""This process's stdin and stdout, for commands that join them to a socket."""

import asyncio
import os
import select
from collections.abc import AsyncIterator

from gpuaas.wire.streams import CHUNK_BYTES


async def read_stdin() -> AsyncIterator[bytes]:
    """It stays blocking, because a terminal's mode is shared with the shell that started us."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    while True:
        if not select.select([0], [], [], 0)[0]:
            readable.clear()
            loop.add_reader(0, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(0)
        if not (data := os.read(0, CHUNK_BYTES)):
            return
        yield data
        await asyncio.sleep(0)


def write_stdout(data: bytes) -> None:
    """Waiting here is what holds the sender back."""
    view = memoryview(data)
    while view:
        view = view[os.write(1, view) :]
