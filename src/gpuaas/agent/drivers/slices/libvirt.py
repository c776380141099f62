"""libvirt, through `virsh`. Domains are transient, so one that has stopped leaves nothing there."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from gpuaas.agent import commands
from gpuaas.agent.drivers.sandbox.processes import Process, uptime

_PID_FILES = Path("/run/libvirt/qemu")
# With much memory to pin, QEMU takes minutes to start and to end.
_SLOW_SECONDS = 900
_NOTICE_SECONDS = 10


def name_of(workload_id: str) -> str:
    return f"gpuaas-{workload_id}"


async def virsh(*words: str, stdin: str = "", seconds: float = 120) -> str:
    return await commands.call(
        "virsh", "--quiet", "--connect", "qemu:///system", *words, stdin=stdin.encode(), seconds=seconds
    )


async def qemu_gid() -> int:
    labels = ElementTree.fromstring(await virsh("capabilities")).findtext(
        "host/secmodel[model='dac']/baselabel"
    )
    return int((labels or "+0:+0").partition(":")[2])


async def create_paused(name: str, definition: Path) -> Process:
    await virsh("create", "--paused", "--validate", str(definition), seconds=_SLOW_SECONDS)
    return Process(int((_PID_FILES / f"{name}.pid").read_text()), uptime())


async def exists(name: str) -> bool:
    return name in (await virsh("list", "--all", "--name")).split()


def log_of(name: str) -> Path:
    return Path("/var/log/libvirt/qemu", f"{name}.log")


async def ended_by_itself(name: str) -> bool:
    """And not because QEMU was killed, or the node is going down. Those are our faults, and are credited."""
    try:
        await commands.call("systemctl", "is-system-running")
    except OSError as error:
        if "stopping" in str(error):
            return False
    with suppress(OSError):
        async with asyncio.timeout(_NOTICE_SECONDS):
            while await exists(name):
                await asyncio.sleep(0.1)
        said = log_of(name).read_text(errors="replace")
        return "reason=shutdown" in said and "terminating on signal 15 from pid 1 " not in said
    return False


async def destroy(name: str) -> None:
    """Returns only if libvirt no longer has it."""
    try:
        await virsh("destroy", name, seconds=_SLOW_SECONDS)
    except OSError:
        if await exists(name):
            raise


async def copy_disk(name: str, order: Path, target: Path) -> None:
    """As it is at this moment, into one file, while the guest goes on."""
    if await _job(name) != "None":
        await virsh("domjobabort", name)
        await _job_end(name)
    target.unlink(missing_ok=True)
    backup = ElementTree.Element("domainbackup")
    disk = ElementTree.SubElement(ElementTree.SubElement(backup, "disks"), "disk", name="vda", type="file")
    ElementTree.SubElement(disk, "target", file=str(target))
    ElementTree.SubElement(disk, "driver", type="qcow2")
    order.write_bytes(ElementTree.tostring(backup))
    await virsh("backup-begin", name, str(order))
    await _job_end(name)
    if (outcome := await _job(name, "--completed")) != "Completed":
        raise OSError(f"the copy ended as {outcome.lower()}. The node's disk may be full")


async def _job(name: str, *options: str) -> str:
    found = re.search(r"Job type: +(\w+)", await virsh("domjobinfo", name, *options))
    return found[1] if found else "None"


async def _job_end(name: str) -> None:
    while await _job(name) != "None":
        await asyncio.sleep(0.5)
