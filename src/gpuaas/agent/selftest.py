"""`gpuaas agent selftest`: start real workloads, and check from inside what they can see.

It aims only at files and loopback listeners of its own.
"""

import asyncio
import contextlib
import os
import re
import socket
import tempfile
import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpuaas.agent.drivers.base import CleanupFailed, Driver, Exit, StartFailed
from gpuaas.agent.drivers.sandbox import cgroups, firewall, group, open_sandbox_driver
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.problem import Problem
from gpuaas.wire.workloads import GroupNetwork, WorkloadSpec

_TIMEOUT_SECONDS = 60
_NOT_INSTALLED = 127


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["passed", "failed", "unavailable"]
    detail: str


class _Failed(Exception):
    pass


class _Unavailable(Exception):
    pass


async def selftest(gpus: Sequence[Gpu], group_address: str | None = None) -> list[Check]:
    with tempfile.TemporaryDirectory(prefix="gpuaas-selftest-") as folder:
        try:
            driver = await open_sandbox_driver(Path(folder, "sandboxes"), group_address=group_address)
        except Problem as problem:
            return [Check("sandbox", "failed", str(problem))]
        try:
            checks = [await _check("sandbox", _command_runs(driver))]
            for fence in driver.fences:
                if not fence.enforced:
                    checks.append(Check(fence.name, "unavailable", fence.detail))
                elif fence.name == "devices":
                    checks.append(await _check(fence.name, _devices(driver, None, gpus)))
                else:
                    checks.append(await _check(fence.name, _FENCES[fence.name](driver)))
            checks.append(await _check("group_network", _group_network(driver, driver.no_groups)))
            for gpu in gpus:
                checks.append(await _check(f"gpu {gpu.id} devices", _devices(driver, gpu, gpus)))
                if gpu.vendor != "fake":
                    checks.append(await _check(f"gpu {gpu.id} tool", _vendor_tool(driver, gpu)))
        finally:
            await driver.close()
    return checks


async def _check(name: str, probe: Awaitable[str]) -> Check:
    try:
        return Check(name, "passed", await probe)
    except _Unavailable as reason:
        return Check(name, "unavailable", str(reason))
    except (_Failed, StartFailed, CleanupFailed) as reason:
        return Check(name, "failed", str(reason))


async def _shell(
    driver: Driver,
    script: str,
    *arguments: str,
    gpus: Sequence[Gpu] = (),
    cpu_millis: int = 1000,
    memory_mib: int = 1024,
    net: GroupNetwork | None = None,
) -> tuple[Exit, str]:
    spec = WorkloadSpec(
        id=str(uuid.uuid4()),
        name="selftest",
        command=["sh", "-c", script, "sh", *arguments],
        env={},
        gpu_ids=[gpu.id for gpu in gpus],
        cpu_millis=cpu_millis,
        memory_mib=memory_mib,
        group=net,
    )
    workload = await driver.start(spec, gpus)
    try:
        outcome = await asyncio.wait_for(workload.wait(), _TIMEOUT_SECONDS)
        return outcome, workload.output.read_text(errors="replace").strip()
    except TimeoutError:
        raise _Failed(f"The check did not end within {_TIMEOUT_SECONDS} seconds.") from None
    finally:
        await workload.clean()
        workload.forget()


async def _no_complaints(driver: Driver, script: str, *arguments: str, gpus: Sequence[Gpu] = ()) -> None:
    outcome, complaints = await _shell(driver, f"{script}\nexit 0", *arguments, gpus=gpus)
    if complaints or outcome.code != 0:
        raise _Failed(" ".join(complaints.splitlines()) or f"The check ended with code {outcome.code}.")


async def _command_runs(driver: Driver) -> str:
    outcome, output = await _shell(driver, "echo out; echo err >/dev/stderr; exit 3")
    if (outcome.code, output) != (3, "out\nerr"):
        raise _Failed(f"A command that should exit with 3 gave {outcome.code} and printed {output!r}.")
    return "A command ran, its output and exit code came back, and it was cleaned up."


async def _files(driver: Driver) -> str:
    script = """
        [ ! -e "$1" ] || echo "A file in the node's temporary folder is visible."
        for folder in / /usr /etc /sys; do [ ! -w $folder ] || echo "$folder is writable."; done
        grep -q '^[^ ]* /usr [^ ]* ro,' /proc/mounts || echo "/usr is not mounted read-only."
        touch "$HOME/file" /tmp/file /dev/shm/file
    """
    with tempfile.NamedTemporaryFile(prefix="gpuaas-selftest-") as private:
        await _no_complaints(driver, script, private.name)
    return "System folders are read-only, home and /tmp are writable, and a file of the node's is absent."


async def _processes(driver: Driver) -> str:
    script = """
        for shared; do
            [ "$(readlink "/proc/self/ns/${shared%%:*}")" != "$shared" ] || echo "It shares $shared."
        done
        grep -E '^(Cap(Prm|Eff|Amb):.*[1-9a-f]|NoNewPrivs:.0)' /proc/self/status
    """
    ours = [str(Path("/proc/self/ns", kind).readlink()) for kind in ("pid", "ipc", "uts", "mnt", "net")]
    await _no_complaints(driver, script, *ours)
    return "It has namespaces of its own and no capabilities, and cannot gain any."


async def _user(driver: Driver) -> str:
    uids = [(await _shell(driver, "id -u"))[1] for _ in range(2)]
    if str(os.geteuid()) in uids:
        raise _Failed("A workload ran as the agent's own user.")
    await _no_complaints(driver, '[ ! -r /etc/shadow ] || echo "/etc/shadow is readable."')
    return f"Two workloads ran as uids {uids[0]} and {uids[1]}."


async def _system_calls(driver: Driver) -> str:
    script = """
        grep -q '^Seccomp:.2' /proc/self/status || echo "No filter is loaded."
        ! unshare --user true 2>/dev/null || echo "It could make a user namespace."
    """
    await _no_complaints(driver, script)
    return "The filter is loaded, and a new user namespace is refused."


async def _cpu_limit(driver: Driver) -> str:
    _, output = await _shell(driver, "timeout 1 sh -c 'while :; do :; done'; times", cpu_millis=100)
    used = sum(
        int(minutes) * 60 + float(seconds) for minutes, seconds in re.findall(r"(\d+)m([\d.]+)s", output)
    )
    detail = f"A busy loop with a tenth of a CPU used {used:.2f} s of it in one second."
    if not 0 < used < 0.3:
        raise _Failed(detail)
    return detail


async def _memory_limit(driver: Driver) -> str:
    size = str(128 << 20)
    outcome, _ = await _shell(driver, 'head -c "$1" /dev/zero | tail -c "$1" >/dev/null', size, memory_mib=32)
    if not outcome.out_of_memory:
        raise _Failed(f"A workload with 32 MiB took 128 MiB, and ended with code {outcome.code}.")
    return "A workload with 32 MiB that took 128 MiB was killed, and reported as out of memory."


async def _process_limit(driver: Driver) -> str:
    script = 'mkfifo never; n=0; while [ $n -lt "$1" ]; do { read -r _ <never; } & n=$((n + 1)); done'
    outcome, output = await _shell(driver, script, str(cgroups.MINIMUM_PROCESSES + 1))
    if outcome.code == 0 or "fork" not in output:
        raise _Failed(f"Starting more than {cgroups.MINIMUM_PROCESSES} processes was not refused. {output}")
    return f"A workload with one CPU was stopped short of {cgroups.MINIMUM_PROCESSES + 1} processes."


async def _network(driver: Driver) -> str:
    script = """
        command -v bash >/dev/null || exit 127
        for address in 127.0.0.1 "$1"; do timeout 5 bash -c ": >/dev/tcp/$address/$2"; done
        exit 0
    """
    # Unless it is fenced, the network helper passes its gateway address on to the node's loopback.
    gateway = str(firewall.SUBNET[2])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        outcome, _ = await _shell(driver, script, gateway, str(listener.getsockname()[1]))
        if outcome.code == _NOT_INSTALLED:
            raise _Unavailable("This check needs bash, to open connections with.")
        listener.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            listener.accept()[0].close()
            raise _Failed("A workload reached a listener on the node's loopback.")
    return "A listener on the node's loopback is out of reach, directly and through the gateway."


async def _outbound_network(driver: Driver) -> str:
    script = """
        grep -q '^eth0.00000000' /proc/net/route || echo "It has no default route."
        grep -qs "^nameserver $1" /etc/resolv.conf || echo "It has no resolver. Check /etc/resolv.conf."
    """
    await _no_complaints(driver, script, str(firewall.RESOLVER))
    return "It has a default route and a resolver. No other host was contacted."


async def _devices(driver: Driver, granted: Gpu | None, gpus: Sequence[Gpu]) -> str:
    script = """
        [ "$GPUAAS_GPU_IDS" = "$1" ] || echo "GPUAAS_GPU_IDS is '$GPUAAS_GPU_IDS'."
        for file in $2; do [ -r "$file" ] && [ -w "$file" ] || echo "$file cannot be opened."; done
        for file in $3; do [ ! -e "$file" ] || echo "$file is visible, and belongs to another GPU."; done
        find /dev -type b
    """
    own = granted.device_files if granted else []
    others = [file for gpu in gpus if gpu is not granted for file in gpu.device_files]
    arguments = (granted.id if granted else "", " ".join(own), " ".join(others))
    await _no_complaints(driver, script, *arguments, gpus=[granted] if granted else [])
    if granted is None:
        return "A workload without GPUs sees no GPU's device files, and no disks."
    if granted.vendor == "fake":
        return "This GPU is pretend and has no device files. GPUAAS_GPU_IDS names it."
    return f"It has {', '.join(own)}, and no other GPU's device files."


async def _vendor_tool(driver: Driver, gpu: Gpu) -> str:
    # rocm-smi would not do: it reads /sys, and so lists GPUs that cannot be used.
    tool = "nvidia-smi -L" if gpu.vendor == "nvidia" else "rocminfo"
    outcome, output = await _shell(driver, tool, gpus=[gpu])
    if outcome.code == _NOT_INSTALLED:
        raise _Unavailable(f"`{tool}` is not installed in the node's system folders.")
    if gpu.vendor == "nvidia":
        listed = re.findall(r"^GPU \d+:.*\(UUID: (\S+)\)", output, re.MULTILINE)
        right = len(listed) == 1 and gpu.uuid in (None, listed[0])
    else:
        right = len(re.findall(r"Device Type:\s+GPU", output)) == 1
    if outcome.code != 0 or not right:
        raise _Failed(f"`{tool}` should list this GPU alone. It exited with {outcome.code}: {output[-500:]}")
    return f"`{tool}` lists this GPU and no other."


async def _group_network(driver: Driver, obstacle: str | None) -> str:
    if driver.group_address is None:
        raise _Unavailable(obstacle)
    # No real group has VNI 0.
    alone = GroupNetwork(vni=0, rank=0, node_addresses=[driver.group_address])
    outcome, memlock = await _shell(
        driver, 'grep -q "$1:" /proc/net/dev && ulimit -l', group.INTERFACE, net=alone
    )
    if outcome.code != 0:
        raise _Failed(f"A member of a group has no {group.INTERFACE}.")
    return (
        f"A group of one had its interface, on {driver.group_address}. RDMA device files: "
        f"{len(group.rdma_files())}. Lockable memory in KiB: {memlock}."
    )


_FENCES: dict[str, Callable[[Driver], Awaitable[str]]] = {
    "files": _files,
    "processes": _processes,
    "user": _user,
    "system_calls": _system_calls,
    "cpu_limit": _cpu_limit,
    "memory_limit": _memory_limit,
    "process_limit": _process_limit,
    "network": _network,
    "outbound_network": _outbound_network,
}
