"""Gives each warning once, however often it is delivered and whatever restarts."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import structlog

from gpuaas.agent import ssh
from gpuaas.agent.activity import Traffic
from gpuaas.agent.drivers.base import Workload
from gpuaas.agent.terminals import Terminals
from gpuaas.wire.files import write_private
from gpuaas.wire.tasks import Warn

log = structlog.get_logger()
_SIGNALS = {name: signal.Signals[f"SIG{name}"] for name in ("USR1", "USR2", "INT", "HUP", "TERM")}
_REMEMBERED = 1000
_MOST_CHARACTERS = 2000
_WRITING_SECONDS = 5


class Warnings:
    def __init__(self, file: Path, terminals: Terminals) -> None:
        self._file = file
        self._terminals = terminals
        self._ssh: dict[Traffic, str] = {}
        self._given: list[str] = []
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._given = msgspec.json.decode(file.read_bytes(), type=list[str])

    @contextmanager
    def also_over_ssh(self, workload: Workload, connection: Traffic) -> Iterator[None]:
        self._ssh[connection] = workload.id
        try:
            yield
        finally:
            del self._ssh[connection]

    async def give(self, task: Warn, workload: Workload) -> None:
        if task.id in self._given:
            return
        # Noted first: many programs take a second signal as an order to quit at once.
        self._given = [*self._given, task.id][-_REMEMBERED:]
        with suppress(OSError):
            write_private(self._file, msgspec.json.encode(self._given))
        text = "".join(each if each.isprintable() else " " for each in task.message[:_MOST_CHARACTERS])
        self._terminals.announce(workload.id, text)
        if task.signal in _SIGNALS:
            workload.send_signal(_SIGNALS[task.signal])
        elif task.signal:
            log.warning("a warning names an unknown signal", signal=task.signal)
        if connections := [each for each, workload_id in self._ssh.items() if workload_id == workload.id]:
            # A warning of idleness must not end it.
            for connection in connections:
                connection.ignore(_WRITING_SECONDS)
            await ssh.announce(workload, text)
