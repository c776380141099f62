"""When a sandbox last used more CPU than a program that only waits."""

import contextlib
import os
from collections.abc import Sequence

from gpuaas.agent.drivers.sandbox import files
from gpuaas.agent.drivers.sandbox.cgroups import Cgroup
from gpuaas.agent.drivers.sandbox.processes import Process

BUSY_CPUS = 0.05
# Over less time, one clock tick would look like work. Over more, a burst would be averaged away.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1, 60


class CpuUse:
    """Times are the workload's age."""

    def __init__(self) -> None:
        self._busy_at = self._sampled_at = self._used_seconds = 0.0

    def idle_seconds(self, now: float, used_seconds: float) -> float:
        elapsed = now - self._sampled_at
        allowed = BUSY_CPUS * min(max(elapsed, _SHORTEST_SECONDS), _LONGEST_SECONDS)
        # A sum over processes falls when a shell that worked has left.
        busy = abs(used_seconds - self._used_seconds) > allowed
        if busy:
            self._busy_at = now
        if busy or elapsed >= _SHORTEST_SECONDS:
            self._sampled_at, self._used_seconds = now, used_seconds
        return now - self._busy_at


def used_seconds(cgroups: Sequence[Cgroup], init: Process) -> float:
    """Raises OSError."""
    for cgroup in cgroups:
        # On v1, the file is there only if cpuacct shares a hierarchy with a controller that we use.
        with contextlib.suppress(FileNotFoundError):
            if cgroup.version == 1:
                return int(files.read(f"{cgroup.path}/cpuacct.usage")) / 1e9
            return int(files.read(f"{cgroup.path}/cpu.stat").partition(b"usage_usec")[2].split()[0]) / 1e6
    return _of_processes(init)


def _of_processes(init: Process) -> float:
    """The sandbox's own /proc also lists the shells that entered it, which do not descend from its init."""
    proc, ticks = f"/proc/{init.pid}/root/proc", 0
    for pid in filter(str.isdigit, os.listdir(proc)):  # noqa: PTH208
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            # Its own time, and that of the children that it has reaped.
            ticks += sum(map(int, files.read(f"{proc}/{pid}/stat").rpartition(b")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
