import time
from collections.abc import Iterator
from types import NoneType

from gpuaas.sdk._transport import Area, given, path
from gpuaas.wire.resources import Allocation
from gpuaas.wire.slices import Snapshot, VmImage

_LOOK_EVERY_SECONDS = 1


class Slices(Area):
    """Start one with `allocations.create`, giving its SKU and perhaps `vm_image` or `snapshot`."""

    def images(self) -> Iterator[VmImage]:
        return self._http.items(VmImage, "vm-images")

    def take_snapshot(self, allocation: str, name: str | None = None, *, wait: bool = True) -> Snapshot:
        """With `wait`, until it is `ready` or has `failed`."""
        route = path("allocations", allocation, "snapshots")
        snapshot = self._http.change(Snapshot, "POST", route, given(name=name))
        while wait and snapshot.status == "creating":
            time.sleep(_LOOK_EVERY_SECONDS)
            snapshot = self.snapshot(snapshot.id)
        return snapshot

    def snapshot(self, snapshot: str) -> Snapshot:
        return self._http.get(Snapshot, path("snapshots", snapshot))

    def snapshots(self) -> Iterator[Snapshot]:
        """Newest first."""
        return self._http.items(Snapshot, "snapshots")

    def delete_snapshot(self, snapshot: str) -> None:
        self._http.change(NoneType, "DELETE", path("snapshots", snapshot))

    def resize(self, allocation: str, gpus: int, *, wait: bool = True) -> Allocation:
        """With `wait`, until it is active again or has ended."""
        found = self._http.change(
            Allocation, "POST", path("allocations", allocation, "resize"), given(gpus=gpus)
        )
        while wait and found.status in ("releasing", "requested", "provisioning"):
            time.sleep(_LOOK_EVERY_SECONDS)
            found = self._http.get(Allocation, path("allocations", found.id))
        return found
