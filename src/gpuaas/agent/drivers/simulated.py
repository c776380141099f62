"""The driver of a simulated node. It runs nothing: a command ends at once with 0, and an idle workload lasts."""

import asyncio
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec

from gpuaas.agent.drivers.base import Exit, Launch, Visitor, Workload
from gpuaas.wire.hardware import Fence, Gpu
from gpuaas.wire.workloads import CONTAINER, Image, WorkloadSpec

_NOTHING_INSIDE = "its node is simulated, and runs nothing"


class _Record(msgspec.Struct):
    started_at: float
    max_seconds: int | None
    ran_seconds: float | None


class SimulatedWorkload:
    home_kept = False
    image_digest = None
    gpu_ids: Sequence[str] = ()

    def __init__(self, file: Path, record: _Record) -> None:
        self.id = file.stem
        self.max_seconds = record.max_seconds
        self.output = file.with_name("no-output")
        self._file = file
        self._record = record
        self._stopped = asyncio.Event()

    def save(self) -> None:
        draft = self._file.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(self._record))
        draft.replace(self._file)

    def age_seconds(self) -> float:
        return time.time() - self._record.started_at

    def cpu_idle_seconds(self) -> float:
        return self.age_seconds()

    def use(self) -> None:
        """Nothing runs, so there is nothing to measure."""

    def set_limit(self, max_seconds: int | None) -> None:
        self.max_seconds = self._record.max_seconds = max_seconds
        self.save()

    def send_signal(self, number: signal.Signals) -> None:
        """No command outlasts its start."""

    async def wait(self) -> Exit:
        if self._record.ran_seconds is None:
            await self._stopped.wait()
        return Exit(0, self._record.ran_seconds)

    async def stop(self, grace_seconds: float) -> None:
        if self._record.ran_seconds is None:
            self._record.ran_seconds = self.age_seconds()
            self.save()
            self._stopped.set()

    async def enter(
        self, script: str, env: Mapping[str, str], size: tuple[int, int] | None = None
    ) -> Visitor:
        raise OSError(_NOTHING_INSIDE)

    async def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        raise OSError(_NOTHING_INSIDE)

    async def clean(self) -> None:
        """Nothing ran, so nothing is left."""

    def forget(self) -> None:
        self._file.unlink(missing_ok=True)


class SimulatedDriver:
    fences: Sequence[Fence] = ()
    group_address: str | None = "simulated"
    no_images = None
    shapes: Mapping[str, str | None] = {CONTAINER: None}

    def __init__(self, state_dir: Path) -> None:
        state_dir.mkdir(exist_ok=True)
        (state_dir / "no-output").touch()
        self._state_dir = state_dir

    def volume_owner(self, project_id: str) -> None:
        """No workload has a uid of its own."""

    async def pull(self, image: Image, progress: Callable[[int], None]) -> Image:
        return image

    async def recover(self) -> Sequence[Workload]:
        return [
            SimulatedWorkload(file, msgspec.json.decode(file.read_bytes(), type=_Record))
            for file in self._state_dir.glob("*.json")
        ]

    async def start(self, spec: WorkloadSpec, gpus: Sequence[Gpu], launch: Launch | None = None) -> Workload:
        record = _Record(time.time(), spec.max_seconds, ran_seconds=0 if spec.command else None)
        workload = SimulatedWorkload(self._state_dir / f"{spec.id}.json", record)
        workload.save()
        return workload

    async def close(self) -> None:
        """Nothing is kept ready."""
