"""Where a node keeps the files that outlive a sandbox."""

from dataclasses import dataclass
from pathlib import Path

from gpuaas.wire.workloads import HomePlace, Place, VolumePlace


@dataclass(frozen=True)
class Store:
    root: Path
    """Closed to all but the agent, and on the same file system as the sandboxes."""

    def volume(self, place: VolumePlace) -> Path:
        """Its parent is closed to all but the agent, whatever mode a tenant gives this."""
        return Path(place.file_system or self.root / "volumes", place.id, "files")

    @property
    def homes(self) -> Path:
        return self.root / "homes"

    def home(self, workload_id: str) -> Path:
        return self.homes / workload_id

    def folder(self, place: Place) -> Path:
        return self.home(place.workload_id) if isinstance(place, HomePlace) else self.volume(place)

    @property
    def incoming(self) -> Path:
        return self.root / "incoming"

    def sent_archive(self, workload_id: str) -> Path:
        return self.incoming / workload_id
