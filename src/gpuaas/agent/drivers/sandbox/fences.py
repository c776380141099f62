"""Which fences a host has, in words for its operator."""

import os

from gpuaas.agent.drivers.sandbox.host import Host
from gpuaas.wire.hardware import Fence

_LIMITS = {"cpu": "cpu_limit", "memory": "memory_limit", "pids": "process_limit"}


def describe(host: Host, no_network: str | None) -> list[Fence]:
    return [
        _holds("files", "System folders are read-only, home and /tmp are private, and the rest is absent."),
        _holds("processes", "Each workload has its own pid, IPC and UTS namespaces, and no capabilities."),
        _holds("devices", "A workload has the device files of its own GPUs only."),
        _user(host),
        _system_calls(host),
        *(_limit(host, controller, name) for controller, name in _LIMITS.items()),
        _holds("network", "The node's own addresses, link-local ones and other workloads are out of reach."),
        _holds("outbound_network", "Workloads reach other hosts over IPv4, through slirp4netns.")
        if no_network is None
        else _lacks("outbound_network", f"Workloads have no network but their own loopback. {no_network}"),
    ]


def advice() -> str:
    """What usually helps when no sandbox can be made at all."""
    if os.geteuid() == 0:
        return "In a container, the agent needs CAP_SYS_ADMIN and an unmasked /proc (Docker's --privileged)."
    return (
        "An ordinary user needs user namespaces. Run the agent as root, or check the sysctls "
        "user.max_user_namespaces, kernel.unprivileged_userns_clone and, on Ubuntu, "
        "kernel.apparmor_restrict_unprivileged_userns."
    )


def _user(host: Host) -> Fence:
    if host.ids:
        return _holds(
            "user", "Each workload has an unprivileged uid: its own, or with volumes its project's."
        )
    fix = "Give this container 65,536 uids." if os.geteuid() == 0 else "Run the agent as root."
    return _lacks("user", f"Workloads run as the agent's user, and read what it may in system folders. {fix}")


def _system_calls(host: Host) -> Fence:
    if host.seccomp:
        return _holds("system_calls", "Keyrings, vsock, io_uring and new user namespaces are refused.")
    return _lacks("system_calls", f"There is no filter for {os.uname().machine}. Use x86_64 or aarch64.")


def _limit(host: Host, controller: str, name: str) -> Fence:
    for parent in host.cgroups.parents:
        if controller in parent.controllers:
            return _holds(name, f"Enforced by the {controller} controller of cgroup v{parent.version}.")
    fix = (
        "Run the agent where the cgroup tree is writable and has that controller."
        if os.geteuid() == 0
        else "Run the agent as root, or on cgroup v2 under `systemd-run --user --scope`."
    )
    return _lacks(name, f"Not limited: {host.cgroups.missing[controller]}. {fix}")


def _holds(name: str, detail: str) -> Fence:
    return Fence(name=name, enforced=True, detail=detail)


def _lacks(name: str, detail: str) -> Fence:
    return Fence(name=name, enforced=False, detail=detail)
