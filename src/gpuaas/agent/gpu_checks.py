"""Resets a GPU that nothing is using, loads it, and looks at it again."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from gpuaas.agent import commands
from gpuaas.agent.chores import ChoreFailed
from gpuaas.agent.drivers.slices import vfio
from gpuaas.agent.kernel_log import KernelLog
from gpuaas.agent.pci import Function
from gpuaas.wire.hardware import Gpu, Inventory
from gpuaas.wire.tasks import CheckGpu

_MEMORY_TEST = Path(__file__).with_name("memory_test.py")
_RESET_SECONDS = 180
_OVERTIME_SECONDS = 1800
_AMD_RECOVERY = Path("/sys/kernel/debug/dri")


class GpuChecks:
    def __init__(
        self,
        scan: Callable[[], Awaitable[Inventory]],
        command: str | None,
        gpu_tools: asyncio.Lock,
        kernel_log: KernelLog,
    ) -> None:
        """`command` is the operator's own, for `sh`, in place of the memory test."""
        self._scan, self._command = scan, command
        self._gpu_tools, self._kernel_log = gpu_tools, kernel_log

    async def check(self, task: CheckGpu) -> None:
        gpu = await self._find(task.gpu_id)
        if gpu.vendor == "fake":
            return
        try:
            if task.reset:
                async with self._gpu_tools:
                    await _reset(gpu)
                gpu = await self._find(task.gpu_id)
            _require_health(gpu)
            with self._kernel_log.under_load(gpu.pci_address):
                await self._load(gpu, task.load_seconds)
        except OSError as error:
            raise ChoreFailed(f"{error}.") from error
        _require_health(await self._find(task.gpu_id, fresh=True))

    async def _find(self, gpu_id: str, *, fresh: bool = False) -> Gpu:
        inventory = await self._scan()
        gpu = next((gpu for gpu in inventory.gpus if gpu.id == gpu_id), None)
        if gpu is None:
            raise ChoreFailed("The node does not list it.")
        if fresh and gpu.vendor in inventory.stale:
            raise ChoreFailed(inventory.stale[gpu.vendor])
        return gpu

    async def _load(self, gpu: Gpu, seconds: int) -> None:
        # No driver of the node's has a card that is kept for guests, and CUDA sees only parts of one that is cut.
        if gpu.vfio_only or (gpu.mig_enabled and not self._command):
            return
        # ROCm's spelling of a unique id.
        name = f"GPU-{int(gpu.uuid, 16):016x}" if gpu.vendor == "amd" and gpu.uuid else gpu.uuid
        if not (name or self._command):
            return
        env = {**os.environ, "GPUAAS_GPU_ID": gpu.id, "GPUAAS_LOAD_SECONDS": str(seconds)}
        env |= {"CUDA_VISIBLE_DEVICES" if gpu.vendor == "nvidia" else "ROCR_VISIBLE_DEVICES": name or ""}
        built_in = (sys.executable, "-I", "-S", str(_MEMORY_TEST), gpu.vendor, str(seconds))
        words = ("sh", "-c", self._command) if self._command else built_in
        try:
            await commands.call(*words, seconds=seconds + _OVERTIME_SECONDS, env=env)
        except commands.CommandFailed as failure:
            raise ChoreFailed(f"It failed under load: {failure.cause}.") from None


async def _reset(gpu: Gpu) -> None:
    if gpu.vfio_only:
        await vfio.reset(Function(gpu.pci_address or gpu.id))
    elif gpu.vendor == "nvidia":
        await commands.call("nvidia-smi", "--gpu-reset", "-i", gpu.id, seconds=_RESET_SECONDS, env=os.environ)
    else:
        # Reading this file is what `rocm-smi --gpureset` does, which names cards only by index.
        card = next((Path(file).name[4:] for file in gpu.device_files if "/card" in file), "none")
        await commands.call("cat", str(_AMD_RECOVERY / card / "amdgpu_gpu_recover"), seconds=_RESET_SECONDS)


def _require_health(gpu: Gpu) -> None:
    if not gpu.healthy:
        raise ChoreFailed(" ".join(gpu.health_reasons))
