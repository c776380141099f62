"""A slice as libvirt's XML."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from gpuaas.agent.drivers.slices import libvirt, link, seed, telemetry
from gpuaas.wire.workloads import SliceSlot, WorkloadSpec

CONSOLE, BOOT_LOG, TELEMETRY, SEED = "console", "boot.log", "telemetry", "seed.iso"


@dataclass(frozen=True)
class Cell:
    """A NUMA node of the guest, which lies on one of the node's."""

    host_node: int
    host_cpus: str
    cpus: range
    memory_mib: int


def share_socket(folder: Path, number: int) -> Path:
    return folder / f"{seed.share_tag(number)}.sock"


def cpus_of(spec: WorkloadSpec) -> int:
    return math.ceil(spec.cpu_millis / 1000)


def cells(spec: WorkloadSpec, slots: Sequence[SliceSlot], host_cpus: Mapping[int, str]) -> list[Cell]:
    """Each gets CPUs and memory in proportion to its GPUs. Empty if it is not known where they all lie."""
    gpus = Counter(slot.numa_node for slot in slots)
    nodes = sorted(node for node in gpus if node is not None and host_cpus.get(node))
    if len(nodes) < len(gpus):
        return []
    found, before = [], 0
    for node in nodes:
        after = before + gpus[node]
        first, last = (cpus_of(spec) * count // len(slots) for count in (before, after))
        low, high = (spec.memory_mib * count // len(slots) for count in (before, after))
        found.append(Cell(node, host_cpus[node], range(first, last), high - low))
        before = after
    return found


def _add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    child = SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
    child.text = None if text is None else str(text)
    return child


def definition(
    spec: WorkloadSpec,
    folder: Path,
    *,
    root_disk: Path,
    scratch_disks: Sequence[Path],
    cards: Sequence[link.Card],
    host_cpus: Mapping[int, str],
    emulated: bool,
) -> bytes:
    assert spec.slice
    domain = Element("domain", type="qemu" if emulated else "kvm")
    _add(domain, "name", libvirt.name_of(spec.id))
    _add(domain, "memory", spec.memory_mib, unit="MiB")
    _add(domain, "vcpu", cpus_of(spec))
    system = _add(domain, "os", **({"firmware": "efi"} if spec.slice.uefi else {}))
    _add(system, "type", "hvm", arch="x86_64", machine="q35")
    if spec.slice.uefi:
        _add(_add(system, "firmware"), "feature", name="secure-boot", enabled="no")
        _add(system, "nvram", folder / "nvram")
    features = _add(domain, "features")
    _add(features, "acpi")
    _add(features, "apic")
    _place(domain, cells(spec, spec.slice.slots, host_cpus), emulated)
    if spec.volumes:
        backing = _add(domain, "memoryBacking")
        _add(backing, "source", type="memfd")
        _add(backing, "access", mode="shared")
    devices = _add(domain, "devices")
    _disks(devices, folder, root_disk, scratch_disks)
    _channels(devices, folder, cards, len(spec.volumes))
    for slot in spec.slice.slots:
        for address in filter(None, (*slot.functions, slot.fabric_function)):
            parts = (f"0x{part}" for part in address.replace(".", ":").split(":"))
            source = _add(_add(devices, "hostdev", mode="subsystem", type="pci", managed="no"), "source")
            _add(source, "address", **dict(zip(("domain", "bus", "slot", "function"), parts, strict=True)))
    return tostring(domain)


def _place(domain: Element, placed: Sequence[Cell], emulated: bool) -> None:
    cpu = _add(domain, "cpu", **({} if emulated else {"mode": "host-passthrough"}))
    if not placed:
        return
    numa, pins, memory = _add(cpu, "numa"), _add(domain, "cputune"), _add(domain, "numatune")
    for number, cell in enumerate(placed):
        own = {"cpus": f"{cell.cpus[0]}-{cell.cpus[-1]}"} if cell.cpus else {}
        _add(numa, "cell", id=number, memory=cell.memory_mib, unit="MiB", **own)
        _add(memory, "memnode", cellid=number, mode="strict", nodeset=cell.host_node)
        # All the threads of an emulated machine may be one, which cannot be pinned by CPU.
        for each in () if emulated else cell.cpus:
            _add(pins, "vcpupin", vcpu=each, cpuset=cell.host_cpus)
    _add(pins, "emulatorpin", cpuset=",".join(cell.host_cpus for cell in placed))


def _disks(devices: Element, folder: Path, root: Path, scratch: Sequence[Path]) -> None:
    """By default, a full disk would pause the guest unseen, while it is paid for."""
    options = {"name": "qemu", "discard": "unmap", "error_policy": "report"}
    disk = _add(devices, "disk", type="file")
    _add(disk, "driver", type="qcow2", **options)
    _add(disk, "source", file=root)
    _add(disk, "target", dev="vda", bus="virtio")
    _add(disk, "boot", order=1)
    disk = _add(devices, "disk", type="file")
    _add(disk, "driver", name="qemu", type="raw")
    _add(disk, "source", file=folder / SEED)
    _add(disk, "target", dev="vdb", bus="virtio")
    _add(disk, "readonly")
    for number, device in enumerate(scratch):
        disk = _add(devices, "disk", type="block")
        _add(disk, "driver", type="raw", cache="none", io="native", **options)
        _add(disk, "source", dev=device)
        _add(disk, "target", dev=f"vd{chr(ord('c') + number)}", bus="virtio")
        _add(disk, "serial", f"scratch{number}")


def _channels(devices: Element, folder: Path, cards: Sequence[link.Card], volumes: int) -> None:
    for card in cards:
        interface = _add(devices, "interface", type="ethernet")
        _add(interface, "mac", address=card.mac)
        _add(interface, "target", dev=card.tap)
        _add(interface, "model", type="virtio")
        _add(interface, "mtu", size=card.mtu)
        _add(interface, "rom", enabled="no")
    for number in range(volumes):
        share = _add(devices, "filesystem", type="mount")
        _add(share, "driver", type="virtiofs", queue=1024)
        _add(share, "source", socket=share_socket(folder, number))
        _add(share, "target", dir=seed.share_tag(number))
    serial = _add(devices, "serial", type="unix")
    _add(serial, "source", mode="bind", path=folder / CONSOLE)
    _add(serial, "log", file=folder / BOOT_LOG)
    channel = _add(devices, "channel", type="unix")
    _add(channel, "source", mode="bind", path=folder / TELEMETRY)
    _add(channel, "target", type="virtio", name=telemetry.PORT_NAME)
    _add(_add(devices, "rng", model="virtio"), "backend", "/dev/urandom", model="random")
    _add(devices, "controller", type="usb", model="none")
    _add(devices, "memballoon", model="none")
