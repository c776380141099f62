"""The processes that `gpuaas up` starts: restarted if they die, and never left behind."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import IO

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


class Child:
    def __init__(
        self,
        command: Sequence[str],
        stop_signal: signal.Signals,
        *,
        prepare: Callable[[], None] | None = None,
        output: IO[bytes] | None = None,
    ) -> None:
        """`prepare` runs in the new process, just before the program does."""
        parent = os.getpid()

        def tie_to_parent() -> None:
            if prepare:
                prepare()
            # Last, because a change of user clears it.
            _libc.prctl(_PR_SET_PDEATHSIG, int(stop_signal))
            if os.getppid() != parent:
                os._exit(1)

        self._stop_signal = stop_signal
        # In a session of its own, so that Ctrl-C reaches only us, and we stop things in order.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=tie_to_parent,
        )

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    async def wait(self) -> int:
        if self._process.poll() is None:
            loop = asyncio.get_running_loop()
            ended = asyncio.Event()
            pidfd = os.pidfd_open(self._process.pid)
            loop.add_reader(pidfd, ended.set)
            try:
                await ended.wait()
            finally:
                loop.remove_reader(pidfd)
                os.close(pidfd)
        return self._process.wait()

    async def stop(self) -> None:
        self._process.send_signal(self._stop_signal)
        try:
            await asyncio.wait_for(self.wait(), 20)
        except TimeoutError:
            self._process.kill()
            await self.wait()


class Kept:
    """One of our own modules, started again whenever it dies."""

    def __init__(self, *arguments: str) -> None:
        self._command = [sys.executable, "-P", "-m", *arguments]
        self.child: Child | None = None

    def start(self) -> None:
        if self.child is None or self.child.exit_code is not None:
            self.child = Child(self._command, signal.SIGTERM)

    async def keep_running(self) -> None:
        while self.child:
            killed = await self.child.wait() < 0
            await asyncio.sleep(0.1 if killed else 5)
            self.start()
        await asyncio.Event().wait()

    async def stop(self) -> None:
        if self.child:
            await self.child.stop()
