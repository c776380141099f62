"""This process's stdin and stdout, for commands that join them to a socket."""

import asyncio
import os
from collections.abc import AsyncIterator

from gpuaas.wire.streams import CHUNK_BYTES


async def read_stdin() -> AsyncIterator[bytes]:
    """It stays blocking, because a terminal's mode is shared with the shell that started us."""
    loop = asyncio.get_running_loop()
    while True:
        readable = asyncio.Event()
        try:
            loop.add_reader(0, readable.set)
        except PermissionError:
            # A plain file cannot be waited for, and need not be.
            readable.set()
        try:
            await readable.wait()
        finally:
            loop.remove_reader(0)
        if not (data := os.read(0, CHUNK_BYTES)):
            return
        yield data


def write_stdout(data: bytes) -> None:
    """Waiting here is what holds the sender back."""
    view = memoryview(data)
    while view:
        view = view[os.write(1, view) :]
