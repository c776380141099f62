"""The agent's end of `namespace_maker`."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuaas.agent.drivers.sandbox.processes import Process, readable, spawn

_PROGRAM = Path(__file__).with_name("namespace_maker.py")


class Maker:
    """Starts the program on first use, and again if it has died. It exits by itself when the agent does."""

    def __init__(self, *arguments: str) -> None:
        self._arguments = arguments
        self._turn = asyncio.Lock()
        self._running: tuple[Process, socket.socket] | None = None

    async def ask(self, descriptors: Sequence[int] = ()) -> list[int]:
        async with self._turn:
            if self._running:
                with contextlib.suppress(OSError):
                    return await self._exchange(self._running[1], descriptors)
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with theirs, Path(os.devnull).open("w") as nothing:
                words = [sys.executable, "-I", "-S", str(_PROGRAM), *self._arguments]
                process = spawn(words, {0: theirs.fileno(), 1: nothing.fileno(), 2: nothing.fileno()})
            self._running = process, ours
            return await self._exchange(ours, descriptors)

    async def close(self) -> None:
        if self._running:
            (process, channel), self._running = self._running, None
            channel.close()
            process.send(signal.SIGKILL)
            await process.gone()

    async def _exchange(self, channel: socket.socket, descriptors: Sequence[int]) -> list[int]:
        try:
            # If it has given up already, its reason is waiting to be read.
            with contextlib.suppress(ConnectionError):
                socket.send_fds(channel, [b"."], descriptors, socket.MSG_NOSIGNAL)
            await readable(channel.fileno())
            try:
                text, received, _, _ = socket.recv_fds(channel, 1024, 3)
            except ConnectionResetError:
                text, received, _, _ = socket.recv_fds(channel, 1024, 3)
            for fd in received:
                os.set_inheritable(fd, False)
            if not received:
                raise OSError(text.decode(errors="replace") or "The maker of network namespaces died")
        except BaseException:
            await self.close()
            raise
        return received
