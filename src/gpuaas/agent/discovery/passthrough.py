"""What this machine could give to virtual machines, and what stands in the way."""

from collections.abc import Collection, Sequence
from pathlib import Path

from gpuaas.agent import nvme, pci
from gpuaas.agent.pci import Function, numa_node_of, text_of
from gpuaas.wire.hardware import CardGroup, Gpu, Passthrough, Spare

_VENDORS = {"10de": "nvidia", "1002": "amd"}
_GPU_CLASSES = ("0x0300", "0x0302", "0x0380", "0x1200")
_NETWORK_CLASS = "0x02"
_MELLANOX, _INFINIBAND_CLASS = "15b3", "0x0207"
IOMMU_FIX = "Turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on iommu=pt."
_NO_IOMMU = f"It has no IOMMU group. {IOMMU_FIX}"


def vendor_of(function: Function) -> str | None:
    """None unless it is a GPU of a vendor that we know."""
    return _VENDORS.get(function.pci_id[:4]) if function.read("class").startswith(_GPU_CLASSES) else None


def vfio_gpus(sysfs: Path, but: Collection[str | None]) -> list[Gpu]:
    """Those that the operator keeps from the vendor's driver, so that its tool cannot list them."""
    return [
        Gpu(
            id=each.address,
            vendor=vendor,
            model=f"PCI device {each.pci_id}",
            pci_address=each.address,
            numa_node=numa_node_of(each.folder),
            vfio_only=True,
        )
        for each in (
            Function(link.name, sysfs) for link in sorted(sysfs.glob(f"bus/pci/drivers/{pci.VFIO}/*:*"))
        )
        if each.address not in but and (vendor := vendor_of(each))
    ]


def survey(gpus: Sequence[Gpu], sysfs: Path) -> Passthrough:
    return Passthrough(
        cards={gpu.id: card_group(gpu, sysfs) for gpu in gpus},
        disks=[_disk(wwid, folder) for wwid, folder in nvme.listed(sysfs).items()],
        fabric_functions=[
            _fabric_function(each) for each in pci.functions(sysfs) if _is_fabric_function(each)
        ],
    )


def card_group(gpu: Gpu, sysfs: Path) -> CardGroup:
    if gpu.vendor == "fake":
        return CardGroup()
    card = Function(gpu.pci_address or "unknown", sysfs)
    if not card.folder.exists():
        return CardGroup(blockers=["It is not on the node's PCI bus."])
    group = card.group()
    strangers = [each for each in group if each.partition(".")[0] != card.address.partition(".")[0]]
    blockers = {
        _NO_IOMMU: not group,
        f"Its IOMMU group also holds {', '.join(strangers)}. Turn on ACS in the firmware, or move the card.": (
            bool(strangers)
        ),
        "It shows the node's own console. Choose another display in the firmware.": card.read("boot_vga")
        == "1",
        "The kernel has no way to reset it between tenants.": not (card.folder / "reset").exists(),
        "It is in MIG mode. Re-cut it to whole.": gpu.mig_enabled,
    }
    return CardGroup(functions=group, pci_id=card.pci_id, blockers=_those(blockers))


def _those(blockers: dict[str, bool]) -> list[str]:
    return [text for text, holds in blockers.items() if holds]


def _disk(wwid: str, folder: Path) -> Spare:
    try:
        blockers = [] if nvme.is_blank(Path("/dev", folder.name)) else [_holds_data(folder.name)]
    except OSError as error:
        blockers = [f"/dev/{folder.name} cannot be read: {error.strerror}."]
    # With native multipath, `device` is the subsystem, which lists its controllers.
    controllers = (folder / "device", *folder.glob("device/nvme*"))
    return Spare(
        id=wwid,
        numa_node=next((node for each in controllers if (node := numa_node_of(each)) is not None), None),
        size_mib=int(text_of(folder / "size") or 0) * 512 // nvme.MIB,
        blockers=blockers,
    )


def _holds_data(name: str) -> str:
    return (
        f"/dev/{name} holds data. If it is spare, erase it with `blkdiscard --zeroout`, and probe the node."
    )


def _is_fabric_function(function: Function) -> bool:
    if not (function.folder / "physfn").exists():
        return False
    kind = function.read("class")
    return kind.startswith(_INFINIBAND_CLASS) or (
        kind.startswith(_NETWORK_CLASS) and function.pci_id.startswith(_MELLANOX)
    )


def _fabric_function(function: Function) -> Spare:
    group = function.group()
    blockers = {
        _NO_IOMMU: not group,
        "It shares its IOMMU group. Turn on ACS in the firmware.": len(group) > 1,
        "The node has its interface up.": any(
            text_of(file) == "up" for file in function.folder.glob("net/*/operstate")
        ),
    }
    return Spare(id=function.address, numa_node=numa_node_of(function.folder), blockers=_those(blockers))
