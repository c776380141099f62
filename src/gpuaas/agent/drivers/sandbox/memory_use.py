"""How much memory a sandbox holds, without the file cache that the kernel would take back first."""

import contextlib
import os
from collections.abc import Sequence

from gpuaas.agent.drivers.sandbox import files
from gpuaas.agent.drivers.sandbox.cgroups import Cgroup
from gpuaas.agent.drivers.sandbox.processes import Process

_NAMES = {1: ("memory.usage_in_bytes", b"total_inactive_file"), 2: ("memory.current", b"inactive_file")}


def used_bytes(cgroups: Sequence[Cgroup], init: Process) -> int:
    """Raises OSError."""
    for cgroup in cgroups:
        if "memory" in cgroup.controllers:
            total, cache = _NAMES[cgroup.version]
            words = files.read(f"{cgroup.path}/memory.stat").split()
            cached = dict(zip(words[::2], words[1::2], strict=False)).get(cache, 0)
            return max(0, int(files.read(f"{cgroup.path}/{total}")) - int(cached))
    return _of_processes(init)


def _of_processes(init: Process) -> int:
    """A page that several processes share counts for each."""
    proc, pages = f"/proc/{init.pid}/root/proc", 0
    for pid in filter(str.isdigit, os.listdir(proc)):  # noqa: PTH208
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            pages += int(files.read(f"{proc}/{pid}/statm").split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")
