"""Gives each warning once, however often it is delivered and whatever restarts."""

import signal
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog

from gpuaas.agent.drivers.base import Workload
from gpuaas.agent.terminals import Terminals
from gpuaas.wire.files import write_private
from gpuaas.wire.tasks import Warn

log = structlog.get_logger()
_SIGNALS = {name: signal.Signals[f"SIG{name}"] for name in ("USR1", "USR2", "INT", "HUP", "TERM")}
_REMEMBERED = 1000


class Warnings:
    def __init__(self, file: Path, terminals: Terminals) -> None:
        self._file = file
        self._terminals = terminals
        self._given: list[str] = []
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._given = msgspec.json.decode(file.read_bytes(), type=list[str])

    def give(self, task: Warn, workload: Workload) -> None:
        if task.id in self._given:
            return
        # Noted first: many programs take a second signal as an order to quit at once.
        self._given = [*self._given, task.id][-_REMEMBERED:]
        with suppress(OSError):
            write_private(self._file, msgspec.json.encode(self._given))
        self._terminals.announce(workload.id, task.message)
        if task.signal in _SIGNALS:
            workload.send_signal(_SIGNALS[task.signal])
        elif task.signal:
            log.warning("a warning names an unknown signal", signal=task.signal)
