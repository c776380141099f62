"""One look at the whole machine. A vendor's fault stays that vendor's."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from gpuaas.agent.discovery import passthrough
from gpuaas.agent.discovery.amd import find_amd_gpus
from gpuaas.agent.discovery.cards import Findings, in_bus_order, recognised
from gpuaas.agent.discovery.fake import FakeGpus
from gpuaas.agent.discovery.host import located, read_host
from gpuaas.agent.discovery.nvidia import find_nvidia_gpus
from gpuaas.agent.discovery.nvidia_cutting import cut_nvidia_gpu
from gpuaas.agent.discovery.nvidia_mig import with_capabilities
from gpuaas.agent.discovery.tool import Tool, ToolFailed
from gpuaas.wire.hardware import Gpu, Inventory
from gpuaas.wire.parts import can_be_granted

_CUTTING_SECONDS = 120


@dataclass
class _Vendor:
    name: str
    tool: Tool
    find: Callable[[Tool], Awaitable[Findings]]
    last_good: Findings = field(default_factory=lambda: Findings([]))
    fault: str | None = None


class Discovery:
    """Keep one for the agent's life: it remembers the last good GPUs, and which tools still hang."""

    def __init__(
        self,
        disk: Path,
        *,
        fake_gpus: int = 0,
        timeout_seconds: float = 15,
        sysfs: Path = Path("/sys"),
        procfs: Path = Path("/proc"),
        lent: Callable[[], Mapping[str, Gpu]] = dict,
        gpu_tools: asyncio.Lock | None = None,
    ) -> None:
        """`lent` gives the GPUs that are in virtual machines, where the node's tools cannot see them.

        `gpu_tools` is held while those run. They open every card, which a reset or an unbind cannot bear.
        """
        self._lent = lent
        self._disk = disk
        self._fakes = FakeGpus(fake_gpus) if fake_gpus else None
        self._sysfs = sysfs
        self._procfs = procfs
        self._cutter = Tool("nvidia-smi", _CUTTING_SECONDS)
        self._vendors = [
            _Vendor("nvidia", Tool("nvidia-smi", timeout_seconds), find_nvidia_gpus),
            _Vendor("amd", Tool("rocm-smi", timeout_seconds), find_amd_gpus),
        ]
        self._scanning = gpu_tools or asyncio.Lock()

    async def scan(self) -> Inventory:
        host = await asyncio.to_thread(read_host, self._disk, self._sysfs)
        found = replace(host, gpus=self._fakes.gpus()) if self._fakes else await self._with_gpus(host)
        return replace(
            found, passthrough=await asyncio.to_thread(passthrough.survey, found.gpus, self._sysfs)
        )

    async def _with_gpus(self, host: Inventory) -> Inventory:
        async with self._scanning:
            lent = {**self._lent()}
            await asyncio.gather(*map(self._refresh, self._vendors))
            lent |= self._lent()
            listed = [gpu for vendor in self._vendors for gpu in vendor.last_good.gpus if gpu.id not in lent]
            away = [
                *lent.values(),
                *passthrough.vfio_gpus(self._sysfs, [gpu.pci_address for gpu in lent.values()]),
            ]
            listed = [gpu for gpu in listed if gpu.pci_address not in {each.pci_address for each in away}]
            # With all its cards in guests, a vendor's tool fails, and that is no fault.
            idle_tools = {gpu.vendor for gpu in away} - {gpu.vendor for gpu in listed}
            return replace(
                host,
                gpus=in_bus_order([*listed, *away]) if away else listed,
                stale={
                    each.name: each.fault
                    for each in self._vendors
                    if each.fault and each.name not in idle_tools
                },
                warnings=[warning for vendor in self._vendors for warning in vendor.last_good.warnings],
            )

    async def cut(self, gpu_id: str, profiles: Sequence[str]) -> None:
        if self._fakes:
            self._fakes.cut(gpu_id, profiles)
            return
        # A running nvidia-smi holds the card open, which would keep its mode from changing.
        async with self._scanning:
            await cut_nvidia_gpu(self._cutter, gpu_id, profiles)

    async def _refresh(self, vendor: _Vendor) -> None:
        if not vendor.tool.find():
            # A driver upgrade removes the tool for a while, and the cards are still there.
            gone = f"{vendor.tool.name} is no longer on PATH. Reinstall it, or restart the agent."
            vendor.fault = gone if vendor.last_good.gpus else None
            return
        try:
            found = await vendor.find(vendor.tool)
        except ToolFailed as error:
            vendor.last_good = _blaming(vendor.last_good, error.culprits)
            vendor.fault = str(error)
            return
        gpus = recognised(found.gpus, vendor.last_good.gpus)
        placed = (with_capabilities(located(gpu, self._sysfs), self._procfs) for gpu in gpus)
        gpus = await asyncio.to_thread(in_bus_order, placed)
        unreachable = [
            f"No device file was found for GPU {gpu.id}, so no workload can use it. Check its driver."
            for gpu in gpus
            if gpu.healthy and not gpu.device_files
        ]
        unreachable += [
            f"MIG device {instance.index} of GPU {gpu.id} is not sold. It must fill its GPU instance, and be "
            "listed by `nvidia-smi -L` and in /proc/driver/nvidia-caps/mig-minors."
            for gpu in gpus
            for instance in gpu.mig_devices
            if not can_be_granted(gpu, instance)
        ]
        vendor.last_good, vendor.fault = Findings(gpus, found.warnings + unreachable), None


def _blaming(last_good: Findings, culprits: Sequence[Gpu]) -> Findings:
    reasons = {gpu.pci_address: gpu.health_reasons for gpu in culprits}
    gpus = [
        replace(gpu, healthy=False, health_reasons=reasons[gpu.pci_address])
        if gpu.pci_address in reasons
        else gpu
        for gpu in last_good.gpus
    ]
    return Findings(gpus, last_good.warnings)
