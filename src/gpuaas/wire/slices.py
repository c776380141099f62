"""What the API answers with about virtual machines."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class VmImage:
    name: str
    description: str
    sha256: str
    uefi: bool
    default: bool
    """A slice that names no image gets it."""
    url: str | None
    """Only staff see it."""
    updated_at: datetime


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A slice's root disk. It lies on one node, so its clones run there."""

    id: str
    name: str
    status: str
    """`creating`, `ready` or `failed`."""
    allocation_id: str
    node_id: str
    node_name: str
    vm_image: str
    size_bytes: int | None
    reason: str | None
    created_by: str
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class SliceSlot:
    """What goes to a guest with one GPU. Until it is approved, this is a proposal."""

    gpu_id: str
    status: str
    """`proposed` or `approved`. With blockers, it is not sold for slices either way."""
    functions: list[str]
    numa_node: int | None
    disk: str | None
    """An NVMe disk's WWID. An approved one is erased before and after each slice."""
    disk_mib: int | None
    fabric_function: str | None
    mac_address: str
    blockers: list[str]


@dataclass(frozen=True, kw_only=True)
class SpareDevice:
    id: str
    kind: str
    """`disk` or `fabric_function`."""
    numa_node: int | None
    size_mib: int | None
    blockers: list[str]


@dataclass(frozen=True, kw_only=True)
class SliceSlots:
    node_id: str
    slots: list[SliceSlot]
    spares: list[SpareDevice]
    """Those that no approved slot has."""
