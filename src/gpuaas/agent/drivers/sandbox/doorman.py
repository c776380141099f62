"""The agent's end of `doorman_program`. A sandbox gets one when someone first wants in."""

import asyncio
import contextlib
import os
import signal
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from gpuaas.agent.drivers.base import Visitor
from gpuaas.agent.drivers.sandbox.processes import Process, spawn

_PROGRAM = Path(__file__).with_name("doorman_program.py")
_ANSWER_SECONDS = 10
_Answer = tuple[dict[str, Any], list[int]]


class Doorman:
    def __init__(self, init: Process, setup: Callable[[], Mapping[str, object]]) -> None:
        self._init = init
        self._setup = setup
        self._turn = asyncio.Lock()
        self._channel: socket.socket | None = None
        self._processes: list[Process] = []
        self._answers: asyncio.Queue[_Answer] = asyncio.Queue()
        self._exits: dict[int, asyncio.Future[int | None]] = {}

    async def start(self, script: str, env: Mapping[str, str], size: tuple[int, int] | None) -> Visitor:
        # In a file, since the variables may not fit in a packet.
        with os.fdopen(os.memfd_create("order"), "w+b") as order:
            order.write(msgspec.json.encode({"script": script, "env": env}))
            order.seek(0)
            answer, [fd, *errors] = await self._ask({"size": size}, [order.fileno()])
        return Visitor(fd, errors[0] if errors else None, answer["exit_code"])

    async def new_socket(self, family: int) -> socket.socket:
        _, [fd] = await self._ask({"family": family})
        return socket.socket(fileno=fd)

    async def dismiss(self) -> None:
        """Once init has ended."""
        self._hang_up()
        while self._processes:
            self._processes[-1].send(signal.SIGKILL)
            await self._processes[-1].gone()
            self._processes.pop()

    async def _ask(self, request: Mapping[str, object], descriptors: Sequence[int] = ()) -> _Answer:
        async with self._turn:
            if not self._channel:
                self._spawn()
                try:
                    await self._exchange({"init": self._init.pid, **self._setup()})
                except BaseException:
                    self._hang_up()
                    raise
            return await self._exchange(request, descriptors)

    def _spawn(self) -> None:
        with self._init.pidfd() as init, Path(os.devnull).open("w") as nothing:
            if init is None:
                raise OSError("it has ended")
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            with theirs:
                descriptors = {0: theirs.fileno(), 1: nothing.fileno(), 2: nothing.fileno(), 3: init}
                self._processes.append(
                    spawn([sys.executable, "-I", "-S", "-Xutf8", str(_PROGRAM)], descriptors)
                )
        ours.setblocking(False)
        self._channel, self._answers = ours, asyncio.Queue()
        asyncio.get_running_loop().add_reader(ours.fileno(), self._hear, ours)

    async def _exchange(self, request: Mapping[str, object], descriptors: Sequence[int] = ()) -> _Answer:
        if not self._channel:
            raise OSError("it has ended")
        try:
            socket.send_fds(self._channel, [msgspec.json.encode(request)], descriptors, socket.MSG_NOSIGNAL)
            async with asyncio.timeout(_ANSWER_SECONDS):
                answer, received = await self._answers.get()
        except TimeoutError:
            self._hang_up()
            raise OSError("it is too busy to answer") from None
        except BaseException:
            # A late answer would be taken for the next request's.
            self._hang_up()
            raise
        if "error" in answer:
            raise OSError(answer["error"])
        return answer, received

    def _hear(self, channel: socket.socket) -> None:
        try:
            text, received, _, _ = socket.recv_fds(channel, 4096, 2)
        except BlockingIOError:
            return
        except OSError:
            text = b""
        if not text:
            self._hang_up()
            return
        for fd in received:
            os.set_inheritable(fd, False)
        message = msgspec.json.decode(text)
        if "ended" in message:
            with contextlib.suppress(asyncio.InvalidStateError):
                self._exits.pop(message["ended"]).set_result(message["code"])
            return
        if "pid" in message:
            message["exit_code"] = self._exits[message["pid"]] = asyncio.get_running_loop().create_future()
        self._answers.put_nowait((message, received))

    def _hang_up(self) -> None:
        if self._channel:
            asyncio.get_running_loop().remove_reader(self._channel.fileno())
            self._channel.close()
            self._channel = None
        while not self._answers.empty():
            for fd in self._answers.get_nowait()[1]:
                os.close(fd)
        self._answers.put_nowait(({"error": "it has ended, or is out of memory"}, []))
        while self._exits:
            with contextlib.suppress(asyncio.InvalidStateError):
                self._exits.popitem()[1].set_result(None)
