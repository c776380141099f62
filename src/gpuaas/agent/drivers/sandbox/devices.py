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

_READ_WRITE = 0o6


async def files(gpus: Sequence[Gpu]) -> list[str]:
    for gpu in gpus:
        if gpu.vendor != "fake" and not gpu.device_files:
            raise OSError(f"No device file is known for GPU {gpu.id}. See `gpuaas agent inspect`")
    vendors = {gpu.vendor for gpu in gpus}
    if "nvidia" in vendors and Path("/dev/nvidiactl").exists() and not Path(_UVM[0]).exists():
        await _create_uvm_files()
    shared = [file for vendor in sorted(vendors) for file in CONTROL_FILES.get(vendor, ())]
    own = [file for gpu in gpus for file in gpu.device_files]
    return list(dict.fromkeys(own + [file for file in shared if Path(file).exists()]))


def groups(device_files: Sequence[str], *, own_uid: bool) -> list[int]:
    """The groups that a workload must join, such as `render`. Raises if it could not open a file at all."""
    needed = set()
    for file in device_files:
        status = Path(file).stat()
        if not own_uid:
            if not os.access(file, os.R_OK | os.W_OK):
                raise OSError(f"The agent's user may not open {file}. Add it to that file's group")
        elif status.st_mode & _READ_WRITE != _READ_WRITE:
            # Root's group would open files in the system folders too.
            if status.st_gid == 0 or status.st_mode >> 3 & _READ_WRITE != _READ_WRITE:
                raise OSError(f"Only root may open {file}. Give it mode 666, or mode 660 and a group")
            needed.add(status.st_gid)
    return sorted(needed)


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
