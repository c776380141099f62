"""Starting and watching processes without fork(), timers, or the risk of a recycled pid."""

import asyncio
import contextlib
import errno
import fcntl
import os
import select
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from gpuaas.agent.commands import HELPER_PATH
from gpuaas.agent.drivers.sandbox import files

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
# EINVAL: the number now belongs to a thread.
_NO_SUCH_PROCESS = (errno.ESRCH, errno.ENOENT, errno.EINVAL)
_RESETTABLE_SIGNALS = [int(n) for n in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}]


def uptime() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def started_at_ticks(pid: int) -> int:
    return int(files.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[19])


class Process(Struct, frozen=True):
    """Whichever process had `pid` at the uptime `alive_at`. One that started later is a stranger."""

    pid: int
    alive_at: float

    @contextlib.contextmanager
    def pidfd(self) -> Iterator[int | None]:
        with contextlib.ExitStack() as stack:
            try:
                pidfd = os.pidfd_open(self.pid)
                stack.callback(os.close, pidfd)
                ours = started_at_ticks(self.pid) <= self.alive_at * _TICKS_PER_SECOND
            except OSError as error:
                if error.errno not in _NO_SUCH_PROCESS:
                    raise
                ours = False
            yield pidfd if ours else None

    def running(self) -> bool:
        with self.pidfd() as pidfd:
            return pidfd is not None and not is_readable(pidfd)

    def send(self, number: signal.Signals) -> None:
        with self.pidfd() as pidfd, contextlib.suppress(ProcessLookupError):
            if pidfd is not None:
                signal.pidfd_send_signal(pidfd, number)

    async def gone(self) -> None:
        with self.pidfd() as pidfd:
            if pidfd is not None:
                await readable(pidfd)
                with contextlib.suppress(ChildProcessError):
                    os.waitid(os.P_PIDFD, pidfd, os.WEXITED | os.WNOHANG)


def spawn(words: Sequence[str], descriptors: Mapping[int, int]) -> Process:
    """Start a program in a new session. It inherits only `descriptors` (its number: ours)."""
    with contextlib.ExitStack() as stack:
        actions: list[tuple[int, ...]] = [(os.POSIX_SPAWN_CLOSE, fd) for fd in _inheritable_descriptors()]
        for target, source in descriptors.items():
            # Above every target, so that placing one cannot overwrite the source of the next.
            copy = fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, max(descriptors) + 1)
            stack.callback(os.close, copy)
            actions.append((os.POSIX_SPAWN_DUP2, copy, target))
        pid = os.posix_spawn(
            words[0],
            list(words),
            {"PATH": HELPER_PATH},
            file_actions=actions,
            setsid=True,
            setsigmask=(),
            setsigdef=_RESETTABLE_SIGNALS,
        )
    return Process(pid, uptime())


async def run(*words: str) -> str:
    """What a program printed, on stdout and stderr."""
    reader, writer = os.pipe()
    try:
        try:
            with Path(os.devnull).open() as nothing:
                process = spawn(words, {0: nothing.fileno(), 1: writer, 2: writer})
        finally:
            os.close(writer)
        output = await read_to_end(reader)
    finally:
        os.close(reader)
    await process.gone()
    return output.decode(errors="replace").strip()


def is_readable(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(0))


async def readable(fd: int) -> None:
    if is_readable(fd):
        return
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


async def read_to_end(fd: int) -> bytes:
    os.set_blocking(fd, False)
    data = b""
    while True:
        try:
            if not (chunk := os.read(fd, 65536)):
                return data
            data += chunk
        except BlockingIOError:
            await readable(fd)


async def released(fifo: str) -> None:
    """Wait until no process has a FIFO open for writing. That needs no pid, so it holds across restarts."""
    try:
        fd = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return
    try:
        await read_to_end(fd)
    finally:
        os.close(fd)


def _inheritable_descriptors() -> list[int]:
    """Python opens none of these, but whoever started the agent may have left some."""
    found = []
    for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
        try:
            if os.get_inheritable(int(name)):
                found.append(int(name))
        except OSError:
            continue
    return found
