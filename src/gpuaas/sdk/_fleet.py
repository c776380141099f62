"""The upkeep of nodes. A node can be given by id or name, and a GPU by id or PCI address."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from types import NoneType

from gpuaas.sdk._transport import Area, given, path
from gpuaas.wire.health import NodeHealth, NodeMetrics, Rollout, XidRule
from gpuaas.wire.resources import NodeDetail
from gpuaas.wire.slices import SliceSlots, VmImage


class Health(Area):
    def fleet(self, *, search: str | None = None) -> Iterator[NodeHealth]:
        return self._http.items(NodeHealth, "admin/fleet-health", search=search)

    def node_metrics(self, node: str, *, since: datetime | None = None) -> NodeMetrics:
        return self._http.get(NodeMetrics, path("admin", "nodes", node, "metrics"), since=since)

    def agent_log(self, node: str, *, lines: int | None = None) -> str:
        return b"".join(self._http.download(path("admin", "nodes", node, "log"), lines=lines)).decode(
            errors="replace"
        )

    def xids(self) -> Iterator[XidRule]:
        return self._http.items(XidRule, "admin/xids")

    def check_gpu(self, node: str, gpu: str, *, reset: bool = True) -> NodeDetail:
        route = path("admin", "nodes", node, "gpus", gpu, "check")
        return self._http.change(NodeDetail, "POST", route, given(reset=reset))

    def clear_gpu(self, node: str, gpu: str, reason: str) -> NodeDetail:
        route = path("admin", "nodes", node, "gpus", gpu, "clear")
        return self._http.change(NodeDetail, "POST", route, given(reason=reason))

    def unblock(self, node: str, reason: str, *, gpu_id: str | None = None) -> NodeDetail:
        route = path("admin", "nodes", node, "unblock")
        return self._http.change(NodeDetail, "POST", route, given(reason=reason, gpu_id=gpu_id))


class SliceSetup(Area):
    def slots(self, node: str) -> SliceSlots:
        return self._http.get(SliceSlots, path("admin", "nodes", node, "slice-slots"))

    def approve(
        self, node: str, gpu: str, *, disk: str | None = None, fabric_function: str | None = None
    ) -> SliceSlots:
        """The disk will be erased."""
        route = path("admin", "nodes", node, "slice-slots", gpu)
        return self._http.change(SliceSlots, "PUT", route, given(disk=disk, fabric_function=fabric_function))

    def withdraw(self, node: str, gpu: str) -> SliceSlots:
        return self._http.change(SliceSlots, "DELETE", path("admin", "nodes", node, "slice-slots", gpu))

    def images(self) -> Iterator[VmImage]:
        return self._http.items(VmImage, "admin/vm-images")

    def set_image(
        self,
        name: str,
        url: str,
        sha256: str,
        *,
        description: str = "",
        uefi: bool = False,
        default: bool = False,
    ) -> VmImage:
        body = given(url=url, sha256=sha256, description=description, uefi=uefi, default=default)
        return self._http.change(VmImage, "PUT", path("admin", "vm-images", name), body)

    def delete_image(self, name: str) -> None:
        self._http.change(NoneType, "DELETE", path("admin", "vm-images", name))


class Rollouts(Area):
    def start(
        self, *, wave_size: int | None = None, soak: int | None = None, nodes: Sequence[str] | None = None
    ) -> Rollout:
        return self._http.change(
            Rollout, "POST", "admin/rollouts", given(wave_size=wave_size, soak=soak, nodes=nodes)
        )

    def get(self, rollout_id: str) -> Rollout:
        return self._http.get(Rollout, path("admin", "rollouts", rollout_id))

    def list(self) -> Iterator[Rollout]:
        """Newest first."""
        return self._http.items(Rollout, "admin/rollouts")

    def roll_back(self, rollout_id: str) -> Rollout:
        return self._http.change(Rollout, "POST", path("admin", "rollouts", rollout_id, "rollback"))
