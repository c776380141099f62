"""podman, with the node's own settings and image store."""

import re
from dataclasses import dataclass
from pathlib import Path

from gpuaas.agent import commands
from gpuaas.agent.drivers.sandbox import users
from gpuaas.agent.drivers.sandbox.host import Host
from gpuaas.agent.drivers.sandbox.processes import run
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.wire.problem import Problem

# 4.3 is the oldest that was tried. It has CDI, the passthrough log driver and ID-mapped layers.
_OLDEST = (4, 3)


@dataclass(frozen=True)
class Engine:
    busybox: str


async def find(host: Host) -> Engine:
    """Raises a Problem that names the fix."""
    if not (host.ids and users.for_images(host.ids)):
        raise Problem("Images need an agent that runs as root, and not in a container with few uids.")
    if not (podman := installed("podman")):
        raise Problem("podman is not installed. Install podman and busybox-static, and restart the agent.")
    version = re.search(r"(\d+)\.(\d+)", said := await run(podman, "--version"))
    if not version or (int(version[1]), int(version[2])) < _OLDEST:
        raise Problem(f"Images need podman 4.3 or newer, and this one says: {said}")
    if not (busybox := installed("busybox")) or "=>" in await run(installed("ldd") or "ldd", busybox):
        raise Problem("There is no static busybox. Install busybox-static, and restart the agent.")
    return Engine(busybox)


def container_name(cell: Path) -> str:
    return f"gpuaas-{cell.name}"


def last_error(stderr: str) -> str:
    said = stderr[stderr.rfind("Error: ") :] if "Error: " in stderr else stderr
    return " ".join(said.removeprefix("Error: ").split())[-400:].rstrip(".")


async def call(*words: str) -> str:
    """What it printed. Raises OSError."""
    try:
        return await commands.call("podman", *words)
    except commands.CommandFailed as failure:
        raise OSError(f"podman: {last_error(failure.said)}") from None


def device_folder(cell: Path) -> Path:
    """In /dev, since other file systems may be mounted `nodev`."""
    return Path("/dev", f".{container_name(cell)}")


async def remove(cell: Path) -> None:
    """The cell's container, with its processes and files, if it has one. Raises OSError."""
    await call("rm", "--force", "--ignore", "--time=0", container_name(cell))
    if (folder := device_folder(cell)).exists():
        for node in folder.iterdir():
            node.unlink()
        folder.rmdir()
