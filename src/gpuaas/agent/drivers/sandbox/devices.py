"""The device files that a workload's GPUs need, and the groups that open them."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from gpuaas.agent.drivers.sandbox.processes import run
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.wire.hardware import Gpu

_UVM = ("/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
CONTROL_FILES = {"nvidia": ("/dev/nvidiactl", *_UVM), "amd": ("/dev/kfd",)}

_CAPABILITIES = "/dev/nvidia-caps/"
_READ, _READ_WRITE = 0o4, 0o6


async def files(gpus: Sequence[Gpu]) -> list[str]:
    for gpu in gpus:
        if gpu.vendor != "fake" and not gpu.device_files:
            raise OSError(f"No device file is known for GPU {gpu.id}. See `gpuaas agent inspect`")
    vendors = {gpu.vendor for gpu in gpus}
    if "nvidia" in vendors and Path("/dev/nvidiactl").exists() and not Path(_UVM[0]).exists():
        await _create_uvm_files()
    for gpu in gpus:
        await _create_capability_files(gpu)
    shared = [file for vendor in sorted(vendors) for file in CONTROL_FILES.get(vendor, ())]
    own = [file for gpu in gpus for file in gpu.device_files]
    return list(dict.fromkeys(own + [file for file in shared if Path(file).exists()]))


def groups(device_files: Sequence[str], *, own_uid: bool) -> list[int]:
    """The groups that a workload must join, such as `render`. Raises if it could not open a file at all."""
    needed = set()
    for file in device_files:
        status = Path(file).stat()
        # The driver makes capability files read-only, and reading one is what grants it.
        wanted = _READ if file.startswith(_CAPABILITIES) else _READ_WRITE
        if not own_uid:
            if not os.access(file, wanted):
                raise OSError(f"The agent's user may not open {file}. Add it to that file's group")
        elif status.st_mode & wanted != wanted:
            # Root's group would open files in the system folders too.
            if status.st_gid == 0 or status.st_mode >> 3 & wanted != wanted:
                raise OSError(f"Only root may open {file}. Give it mode 666, or mode 660 and a group")
            needed.add(status.st_gid)
    return sorted(needed)


async def _create_capability_files(gpu: Gpu) -> None:
    """A MIG instance's files are made on first use too."""
    for instance in gpu.mig_devices:
        absent = [
            file for file in instance.device_files if file in gpu.device_files and not Path(file).exists()
        ]
        if not absent:
            continue
        if not (nvidia_modprobe := installed("nvidia-modprobe")):
            raise OSError(f"{absent[0]} does not exist. Install nvidia-modprobe, which makes it")
        within = f"/proc/driver/nvidia/capabilities/gpu{gpu.minor}/mig/gi{instance.gpu_instance_id}"
        await run(
            nvidia_modprobe,
            "-f",
            f"{within}/access",
            "-f",
            f"{within}/ci{instance.compute_instance_id}/access",
        )


async def _create_uvm_files() -> None:
    """CUDA has a setuid program make these on first use, which cannot work from inside a sandbox."""
    if nvidia_modprobe := installed("nvidia-modprobe"):
        await run(nvidia_modprobe, "-u", "-c=0")
    elif os.geteuid() == 0 and (modprobe := installed("modprobe")):
        await run(modprobe, "nvidia-uvm")
        if major := re.search(r"(\d+) nvidia-uvm$", Path("/proc/devices").read_text(), re.MULTILINE):
            for minor, file in enumerate(_UVM):
                if not Path(file).exists():
                    os.mknod(file, stat.S_IFCHR, os.makedev(int(major[1]), minor))
                    Path(file).chmod(0o666)
