"""Runs a vendor's tool, which hangs when its driver does, often in a state that no signal ends."""

import asyncio
import os
import shutil
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from subprocess import DEVNULL

import psutil

from gpuaas.agent.discovery.text import MIB, REPORT_LIMIT_MIB, decode, printable
from gpuaas.wire.hardware import Gpu

EXTRA_PATH = "/opt/rocm/bin"
_DYING_SECONDS = 1
_IF_HUNG = "Look for GPU errors in `dmesg`; the host may need a restart."


class ToolFailed(Exception):
    """The message says what happened and what to do."""

    def __init__(self, message: str, culprits: Sequence[Gpu] = ()) -> None:
        super().__init__(message)
        self.culprits = culprits


@dataclass(frozen=True)
class Output:
    command: str
    exit_code: int
    stdout: str
    stderr: str

    def failure(self, cause: object) -> ToolFailed:
        """For output that could not be used. `cause` completes "its output ..."."""
        what = f"exited with code {self.exit_code}" if self.exit_code else f"gave output that {cause}"
        said = printable((self.stderr.strip() or self.stdout)[:200])
        quote = f' It said: "{said}"' if said and (self.exit_code or self.stderr.strip()) else ""
        return ToolFailed(f"`{self.command}` {what}. Run it on the node, and check the GPU driver.{quote}")


class Tool:
    def __init__(self, name: str, timeout_seconds: float) -> None:
        self.name = name
        self._timeout_seconds = timeout_seconds
        self._undead: dict[str, list[psutil.Process]] = {}

    def find(self) -> str | None:
        return shutil.which(self.name, path=os.pathsep.join([*os.get_exec_path(), EXTRA_PATH]))

    def deadline(self) -> float:
        return time.monotonic() + self._timeout_seconds

    async def run(self, *arguments: str, deadline: float) -> Output:
        """Any exit code will do: a tool may report on the good cards and then exit with an error."""
        command = " ".join([self.name, *arguments])
        if undead := _alive(self._undead.get(command, [])):
            raise ToolFailed(
                f"`{command}` hung, and its process {undead[0].pid} cannot be killed. {_IF_HUNG}"
            )
        starting = asyncio.create_task(self._start(arguments))
        try:
            # Cancelling the start itself would kill the tool, and leave any children that it had by then.
            transport, capture = await asyncio.shield(starting)
            with suppress(TimeoutError):
                await asyncio.wait_for(capture.done.wait(), deadline - time.monotonic())
            exit_code = transport.get_returncode()
        finally:
            transport, capture = await starting
            try:
                if capture.overflowed or not capture.done.is_set():
                    self._undead[command] = await asyncio.to_thread(_kill_family, transport.get_pid())
            finally:
                transport.close()
        if capture.overflowed:
            raise ToolFailed(f"`{command}` printed more than {REPORT_LIMIT_MIB} MiB. Run it on the node.")
        if exit_code is None:
            raise ToolFailed(f"`{command}` did not answer within {self._timeout_seconds:g} s. {_IF_HUNG}")
        return Output(command, exit_code, decode(bytes(capture.pipes[1])), decode(bytes(capture.pipes[2])))

    async def _start(self, arguments: Sequence[str]) -> tuple[asyncio.SubprocessTransport, "_Capture"]:
        try:
            return await asyncio.get_running_loop().subprocess_exec(
                _Capture,
                self.find() or self.name,
                *arguments,
                stdin=DEVNULL,
                env={**os.environ, "LC_ALL": "C"},
                start_new_session=True,
            )
        except OSError as error:
            raise ToolFailed(f"{self.name} could not be started: {error.strerror}. Reinstall it.") from None


class _Capture(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.pipes = {1: bytearray(), 2: bytearray()}
        self.overflowed = False
        self.done = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.pipes[fd]) + len(data) > REPORT_LIMIT_MIB * MIB:
            self.overflowed = True
            self.done.set()
        else:
            self.pipes[fd] += data

    def connection_lost(self, exc: Exception | None) -> None:
        self.done.set()


def _kill_family(leader: int) -> list[psutil.Process]:
    """Kill the tool's process group and its descendants, and return those that do not die."""
    family = []
    with suppress(psutil.Error):
        family += psutil.Process(leader).children(recursive=True)
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getpgid(pid) == leader:
                family.append(psutil.Process(pid))
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    for process in family:
        with suppress(psutil.Error):
            process.kill()
    # Polled, because waiting would reap the child that the event loop is waiting for.
    give_up = time.monotonic() + _DYING_SECONDS
    while (family := _alive(family)) and time.monotonic() < give_up:
        time.sleep(0.01)
    return family


def _alive(processes: list[psutil.Process]) -> list[psutil.Process]:
    alive = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive
