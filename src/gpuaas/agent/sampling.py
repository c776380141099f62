"""What each workload uses of CPUs, memory and GPUs. What was not measured is left out.

Times are a workload's own age.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gpuaas.agent.drivers.base import Workload
from gpuaas.wire.hardware import Inventory
from gpuaas.wire.protocol import LARGEST_FIGURE, GpuUse, Sample

FIRST_AFTER_SECONDS = 2.0
_SHORTEST_SECONDS = 1
"""Over less time, one clock tick would look like work."""
_NEW_SECONDS = 60
"""An older workload that has no sample yet was started by an earlier agent."""
_RESCAN_SECONDS, _STALE_SECONDS = 15, 90


@dataclass(frozen=True)
class _Reading:
    at: float
    cpu_seconds: float


class Sampler:
    def __init__(self, running: Callable[[], Sequence[Workload]]) -> None:
        self._running = running
        self._last: dict[str, _Reading] = {}
        self._gpus: dict[str, GpuUse] = {}
        self._scan_began: dict[str, float] = {}
        self._scanned_at: dict[str, float] = {}
        """Only for those that ran before the scan began. An earlier one shows a GPU's last tenant."""

    def scanning(self) -> None:
        self._scan_began = {each.id: each.age_seconds() for each in self._running()}

    def scanned(self, inventory: Inventory) -> None:
        """By the ids of whole cards. A part has none: its card's figures are also other tenants'."""
        self._scanned_at = self._scan_began
        self._gpus = {
            gpu.id: GpuUse(
                _within(gpu.utilization_percent, 100), _within(gpu.memory_used_mib, LARGEST_FIGURE)
            )
            for gpu in inventory.gpus
            if gpu.vendor != "fake" and gpu.vendor not in inventory.stale
        }

    def wants_scan(self) -> bool:
        return any(
            each.id in self._last
            and not self._scanned_within(each, _RESCAN_SECONDS)
            and any(gpu_id in self._gpus for gpu_id in each.gpu_ids or ())
            for each in self._running()
        )

    def owes_first(self, workload: Workload) -> bool:
        return workload.id not in self._last and workload.use() is not None

    def take(self, *, only_first: bool = False) -> dict[str, Sample]:
        running = self._running()
        self._last = {each.id: self._last[each.id] for each in running if each.id in self._last}
        due = (each for each in running if not (only_first and each.id in self._last))
        return {each.id: sample for each in due if (sample := self._sample(each))}

    def _sample(self, workload: Workload) -> Sample | None:
        now, last = workload.age_seconds(), self._last.get(workload.id)
        since = last or _Reading(0, 0)
        if now - since.at < _SHORTEST_SECONDS or not (use := workload.use()):
            return None
        self._last[workload.id] = _Reading(now, use.cpu_seconds)
        # A sum over processes falls when a shell that worked has left, and the load is then unknown.
        cpu_millis = round(1000 * (use.cpu_seconds - since.cpu_seconds) / (now - since.at))
        gpu_ids = workload.gpu_ids if self._scanned_within(workload, _STALE_SECONDS) else None
        return Sample(
            cpu_millis=_within(cpu_millis, LARGEST_FIGURE) if last or now < _NEW_SECONDS else None,
            memory_mib=round(use.memory_bytes / 2**20),
            gpus=[self._gpus.get(gpu_id, GpuUse()) for gpu_id in gpu_ids or ()],
        )

    def _scanned_within(self, workload: Workload, seconds: float) -> bool:
        at = self._scanned_at.get(workload.id)
        return at is not None and workload.age_seconds() - at < seconds


def _within(figure: int | None, most: int) -> int | None:
    """The server hangs up on a figure that cannot be true."""
    return figure if figure is not None and 0 <= figure <= most else None
