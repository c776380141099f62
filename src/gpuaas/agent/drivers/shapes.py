"""The node's one driver, which hands each workload to the driver of its shape."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpuaas.agent.drivers.base import Launch, StartFailed, Workload
from gpuaas.agent.drivers.metal.driver import MetalDriver
from gpuaas.agent.drivers.sandbox.driver import SandboxDriver
from gpuaas.agent.drivers.slices.driver import DEFAULT_FOLDER, SliceDriver
from gpuaas.agent.drivers.slices.record import Folders
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.workloads import BARE_METAL, CONTAINER, SLICE, Image, WorkloadSpec

_LET_WHOLE = "Its agent runs with --bare-metal, so it is let only as a whole."
_SHARED = "Its agent runs without --bare-metal."


@dataclass(frozen=True, kw_only=True)
class ShapeOptions:
    bare_metal: bool = False
    slice_dir: Path | None = None
    emulate_slices: bool = False


class Shapes:
    def __init__(
        self, state_dir: Path, sandboxes: SandboxDriver, options: ShapeOptions, gpu_tools: asyncio.Lock
    ) -> None:
        self._sandboxes, self._bare_metal = sandboxes, options.bare_metal
        self.fences, self.no_images = sandboxes.fences, sandboxes.no_images
        self.group_address = None if options.bare_metal else sandboxes.group_address
        self.volume_owner = sandboxes.volume_owner
        folders = Folders(state_dir / "slices", options.slice_dir or DEFAULT_FOLDER)
        self.slices = SliceDriver(folders, sandboxes, gpu_tools, emulated=options.emulate_slices)
        self._metal = MetalDriver(state_dir / "tenancies", sandboxes)

    @property
    def shapes(self) -> Mapping[str, str | None]:
        if self._bare_metal:
            return {CONTAINER: _LET_WHOLE, SLICE: _LET_WHOLE, BARE_METAL: self._metal.obstacle}
        return {CONTAINER: None, SLICE: self.slices.obstacle, BARE_METAL: _SHARED}

    async def pull(self, image: Image, progress: Callable[[int], None]) -> Image:
        return await self._sandboxes.pull(image, progress)

    async def recover(self) -> Sequence[Workload | StartFailed]:
        """Of every shape, since the options may have changed meanwhile."""
        containers = [each for each in await self._sandboxes.recover() if not self.slices.owns(each.id)]
        return [*containers, *await self.slices.recover(), *await self._metal.recover()]

    async def start(
        self, spec: WorkloadSpec, gpus: Sequence[Gpu], launch: Launch | None = None, /
    ) -> Workload:
        if self._bare_metal != (spec.shape == BARE_METAL):
            raise StartFailed(
                "shape_unavailable", f"Its node no longer runs the shape {spec.shape}. Try again."
            )
        if spec.shape == SLICE:
            return await self.slices.start(spec, gpus, launch or Launch())
        if spec.shape == BARE_METAL:
            return await self._metal.start(spec, gpus)
        return await self._sandboxes.start(spec, gpus)

    async def close(self) -> None:
        self.slices.close()
        await self._sandboxes.close()
