"""How long each workload has shown no GPU, CPU or interactive activity. Doubt never counts as idleness.

Times are a workload's own age. Nothing is set up for a workload until it is first seen to be active.
"""

import time
from collections.abc import Callable, Sequence

from gpuaas.agent.drivers.base import Workload
from gpuaas.wire.hardware import Inventory

KEEP_ALIVE_BYTES, KEEP_ALIVE_SECONDS = 512, 10
"""SSH hides what a packet is for, so keep-alives are told by how little they carry."""


class Traffic:
    """Watches one connection to a workload."""

    def __init__(self, touch: Callable[[], None]) -> None:
        self.touch = touch
        self._ignored_until = 0.0
        self._since, self._bytes = time.monotonic(), 0

    def ignore(self, seconds: float) -> None:
        self._ignored_until = time.monotonic() + seconds

    def count(self, size: int) -> None:
        if (now := time.monotonic()) < self._ignored_until:
            return
        if now - self._since > KEEP_ALIVE_SECONDS:
            self._since, self._bytes = now, 0
        self._bytes += size
        if self._bytes > KEEP_ALIVE_BYTES:
            self._since, self._bytes = now, 0
            self.touch()


class Activity:
    def __init__(self, running: Callable[[], Sequence[Workload]]) -> None:
        self._running = running
        self._active_at: dict[str, float] = {}
        self._busy: dict[str, bool] = {}
        """The GPUs whose load the last scan gave."""

    def touch(self, workload: Workload) -> None:
        self._active_at[workload.id] = workload.age_seconds()

    def connected(self, workload: Workload) -> Traffic:
        self.touch(workload)
        return Traffic(lambda: self.touch(workload))

    def scanned(self, inventory: Inventory) -> None:
        """A GPU counts as busy until the first scan that shows it idle."""
        for workload in self._running():
            if self._gpus_busy(workload) is not False:
                self.touch(workload)
        self._busy = {
            gpu.id: bool(gpu.utilization_percent)
            for gpu in inventory.gpus
            if gpu.vendor == "fake"
            or not (gpu.utilization_percent is None or gpu.mig_enabled or gpu.vendor in inventory.stale)
        }

    def idle_seconds(self) -> dict[str, float]:
        running = self._running()
        self._active_at = {each.id: self._active_at.get(each.id, 0) for each in running}
        idle = {}
        for workload in running:
            gpus_busy, cpu_idle = self._gpus_busy(workload), workload.cpu_idle_seconds()
            if gpus_busy is not None and cpu_idle is not None:
                untouched = workload.age_seconds() - self._active_at[workload.id]
                idle[workload.id] = 0 if gpus_busy else max(0, min(cpu_idle, untouched))
        return idle

    def _gpus_busy(self, workload: Workload) -> bool | None:
        if workload.gpu_ids is None:
            return None
        # A part of a card is named CARD/PART, and only the whole card's load is known.
        loads = [self._busy.get(gpu_id.partition("/")[0]) for gpu_id in workload.gpu_ids]
        return None if None in loads else any(loads)
