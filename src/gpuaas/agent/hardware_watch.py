"""Looks at the hardware once a minute, or when asked, and reports what has changed."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuaas.agent.activity import Activity
from gpuaas.agent.drivers.base import Driver
from gpuaas.agent.kernel_log import KernelLog
from gpuaas.agent.recuts import Recuts
from gpuaas.agent.sampling import Sampler
from gpuaas.wire.hardware import Gpu, Inventory
from gpuaas.wire.protocol import LARGEST_FIGURE, GpuReading, Hardware

_SCAN_EVERY_SECONDS = 60
_READINGS = GpuReading.__struct_fields__


class HardwareWatch:
    def __init__(
        self,
        driver: Driver,
        scan: Callable[[], Awaitable[Inventory]],
        recuts: Recuts,
        kernel_log: KernelLog | None,
        send: Callable[[Hardware], None],
    ) -> None:
        self.latest: Hardware | None = None
        self._driver, self._scan, self._recuts, self._kernel_log, self._send = (
            driver,
            scan,
            recuts,
            kernel_log,
            send,
        )
        self._boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._readings: dict[str, GpuReading] = {}
        self._scanned, self._wanted = asyncio.Event(), asyncio.Event()
        self._probe: asyncio.Event | None = None

    async def gpus(self) -> Mapping[str, Gpu]:
        await self._scanned.wait()
        assert self.latest
        return {gpu.id: gpu for gpu in self.latest.inventory.gpus}

    def look_soon(self) -> None:
        self._wanted.set()

    def probe(self) -> asyncio.Event:
        """The event is set once a fresh report has gone out, changed or not."""
        self._probe = self._probe or asyncio.Event()
        self._wanted.set()
        return self._probe

    def take_readings(self) -> dict[str, GpuReading]:
        readings, self._readings = self._readings, {}
        return readings

    async def run(self, sampler: Sampler, activity: Activity) -> None:
        while True:
            probe, self._probe = self._probe, None
            self._wanted.clear()
            recuts = await self._recuts.carry_out()
            sampler.scanning()
            inventory = await self._scan()
            sampler.scanned(inventory)
            activity.scanned(inventory)
            self._readings = _readings(inventory)
            steady = [replace(gpu, **dict.fromkeys(_READINGS)) for gpu in inventory.gpus]
            kernel_log, warnings = self._kernel_log, inventory.warnings
            if kernel_log and kernel_log.fault and any(gpu.vendor == "nvidia" for gpu in steady):
                warnings = [*warnings, kernel_log.fault]
            hardware = Hardware(
                inventory=replace(inventory, gpus=steady, warnings=warnings),
                fences=list(self._driver.fences),
                group_address=self._driver.group_address,
                recuts=recuts,
                no_images=self._driver.no_images,
                shapes=dict(self._driver.shapes),
                boot_id=self._boot_id,
                xids=kernel_log.xids if kernel_log else [],
            )
            if probe or hardware != self.latest:
                self.latest = hardware
                self._send(hardware)
            for event in filter(None, (probe, self._scanned)):
                event.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_SCAN_EVERY_SECONDS):
                    await self._wanted.wait()


def _readings(inventory: Inventory) -> dict[str, GpuReading]:
    """The server hangs up on a figure that cannot be true."""
    found = {}
    for gpu in (gpu for gpu in inventory.gpus if gpu.vendor not in inventory.stale):
        figures = (getattr(gpu, name) for name in _READINGS)
        reading = GpuReading(*(None if (each or 0) > LARGEST_FIGURE else each for each in figures))
        if reading != GpuReading():
            found[gpu.id] = reading
    return found
