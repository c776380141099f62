"""Where slices keep things, and what a later agent needs to know of each. A step is noted before it is taken."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuaas.agent.drivers.base import Exit
from gpuaas.agent.drivers.sandbox.processes import Process
from gpuaas.wire.files import write_private
from gpuaas.wire.hardware import Gpu


class Record(msgspec.Struct, kw_only=True):
    id: str
    boot_id: str
    gpus: list[Gpu]
    has_command: bool
    keep_home: bool
    max_seconds: int | None
    drivers: dict[str, str | None] = {}
    """Each PCI function that it took, with the driver to give it back to."""
    disks: list[str] = []
    helpers: list[Process] = []
    qemu: Process | None = None
    began_at_age: float | None = None
    """Its companion's age when it became ready."""
    keep_as: str | None = None
    exit: Exit | None = None


@dataclass(frozen=True)
class Folders:
    records: Path
    """Closed to all but the agent."""
    disks: Path
    """QEMU's user can pass through it."""

    def record(self, workload_id: str) -> Path:
        return self.records / f"{workload_id}.json"

    def machine(self, workload_id: str) -> Path:
        return self.disks / workload_id

    @property
    def snapshots(self) -> Path:
        return self.disks / "snapshots"

    def wiped(self, wwid: str) -> Path:
        """It exists from a disk's wipe until the disk is next handed out."""
        return self.records / f"{hashlib.sha256(wwid.encode()).hexdigest()}.wiped"

    def save(self, record: Record) -> None:
        write_private(self.record(record.id), msgspec.json.encode(record))

    def load(self) -> list[Record]:
        return [msgspec.json.decode(file.read_bytes(), type=Record) for file in self.records.glob("*.json")]
