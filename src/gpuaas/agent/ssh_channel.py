"""Joins an SSH channel to a socket or a terminal. Neither side is read faster than the other takes it."""

import asyncio
import os
import socket
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import asyncssh

from gpuaas.wire.lifetimes import first_to_end

_CHUNK_BYTES = 256 * 1024
_MOST_WAITING = 8


class Channel:
    """What asyncssh calls a session."""

    def __init__(self) -> None:
        self.channel: Any = None
        self.size: tuple[int, int] | None = None
        """Set for a terminal."""
        self.lost = asyncio.Event()
        self._terminal: int | None = None
        self._incoming: asyncio.Queue[bytes] = asyncio.Queue()
        self._may_write = asyncio.Event()

    def connection_made(self, channel: Any) -> None:
        self.channel = channel

    def session_started(self) -> None:
        self._may_write.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.lost.set()
        self._incoming.put_nowait(b"")

    def data_received(self, data: bytes, datatype: int | None) -> None:
        self._incoming.put_nowait(data)
        if self._incoming.qsize() > _MOST_WAITING:
            self.channel.pause_reading()

    def eof_received(self) -> bool:
        self._incoming.put_nowait(b"")
        return True

    def pause_writing(self) -> None:
        self._may_write.clear()

    def resume_writing(self) -> None:
        self._may_write.set()

    def terminal_size_changed(self, columns: int, rows: int, *_pixels: int) -> None:
        self.size = min(columns, 65535), min(rows, 65535)
        if self._terminal is not None:
            termios.tcsetwinsize(self._terminal, self.size[::-1])

    def close(self) -> None:
        if self.channel:
            self.channel.close()

    async def carry_socket(self, fd: int) -> None:
        """Until both directions have ended. What came before the channel closed is still passed on."""
        os.set_blocking(fd, False)
        await asyncio.gather(self._inward(fd), first_to_end(self._outward_to_end(fd), self.lost.wait()))

    async def carry_process(self, fd: int, errors_fd: int | None, ended: asyncio.Future[int | None]) -> None:
        """Until its output ends. A terminal ends with its process, whatever that left in the background."""
        for each in filter(None, (fd, errors_fd)):
            os.set_blocking(each, False)
        inward = asyncio.create_task(self._inward(fd))
        try:
            if errors_fd is None:
                self._terminal = fd
                await self._outward(fd, until=ended)
            else:
                await asyncio.gather(
                    self._outward(fd), self._outward(errors_fd, asyncssh.EXTENDED_DATA_STDERR)
                )
        finally:
            self._terminal = None
            inward.cancel()
            await asyncio.wait([inward])

    async def _inward(self, fd: int) -> None:
        loop = asyncio.get_running_loop()
        while data := await self._incoming.get():
            if self._incoming.empty():
                self.channel.resume_reading()
            with suppress(OSError):
                while data:
                    try:
                        data = data[os.write(fd, data) :]
                    except BlockingIOError:
                        await _ready(fd, loop.add_writer, loop.remove_writer)
        if self.size is None:
            with suppress(OSError), socket.socket(fileno=os.dup(fd)) as inside:
                inside.shutdown(socket.SHUT_WR)

    async def _outward_to_end(self, fd: int) -> None:
        await self._outward(fd)
        with suppress(OSError):
            self.channel.write_eof()

    async def _outward(
        self, fd: int, datatype: int | None = None, until: asyncio.Future[int | None] | None = None
    ) -> None:
        loop = asyncio.get_running_loop()
        # A terminal's end is an error, and so is writing to a channel that has closed.
        with suppress(OSError):
            while await self._may_write.wait():
                try:
                    data = os.read(fd, _CHUNK_BYTES)
                except BlockingIOError:
                    if until and until.done():
                        return
                    ready = _ready(fd, loop.add_reader, loop.remove_reader)
                    await (first_to_end(ready, asyncio.wait([until])) if until else ready)
                    continue
                if not data:
                    return
                self.channel.write(data, datatype)
                await asyncio.sleep(0)


async def _ready(fd: int, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
    ready = asyncio.Event()
    watch(fd, ready.set)
    try:
        await ready.wait()
    finally:
        unwatch(fd)
