"""What the kernel says about this machine."""

import os
import re
import shutil
import socket
from pathlib import Path

import psutil
from msgspec.structs import replace

from gpuaas.agent.discovery.text import MIB, whole_number
from gpuaas.agent.pci import text_of
from gpuaas.wire.hardware import Gpu, Inventory, NumaNode


def read_host(disk: Path, sysfs: Path) -> Inventory:
    disk = disk.resolve()
    return Inventory(
        hostname=socket.gethostname(),
        cpus=len(os.sched_getaffinity(os.getpid())),
        memory_mib=psutil.virtual_memory().total // MIB,
        disk_mib=shutil.disk_usage(next(path for path in (disk, *disk.parents) if path.exists())).total
        // MIB,
        numa_nodes=sorted(map(_numa_node, sysfs.glob("devices/system/node/node[0-9]*")), key=lambda n: n.id),
    )


def located(gpu: Gpu, sysfs: Path) -> Gpu:
    """Add what sysfs knows of the card's address. rocm-smi's card numbers are not those in /dev/dri."""
    if not gpu.pci_address:
        return gpu
    device = sysfs / "bus/pci/devices" / gpu.pci_address
    numa_node = whole_number(text_of(device / "numa_node"))
    nodes = sorted(node.name for pattern in ("card*", "renderD*") for node in device.glob(f"drm/{pattern}"))
    return replace(
        gpu,
        numa_node=gpu.numa_node if numa_node is None else numa_node,
        cpu_affinity=text_of(device / "local_cpulist") or gpu.cpu_affinity,
        device_files=[f"/dev/dri/{node}" for node in nodes] if gpu.vendor == "amd" else gpu.device_files,
    )


def _numa_node(folder: Path) -> NumaNode:
    total = re.search(r"MemTotal:\s+([0-9]+) kB", text_of(folder / "meminfo"))
    return NumaNode(
        id=int(folder.name.removeprefix("node")),
        cpus=text_of(folder / "cpulist"),
        memory_mib=int(total[1]) // 1024 if total else None,
    )
