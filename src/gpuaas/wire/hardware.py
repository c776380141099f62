"""What a node says about itself. Unknown values are None, never zero."""

from msgspec import Struct


class MigDevice(Struct, frozen=True, kw_only=True):
    index: int
    gpu_instance_id: int | None = None
    compute_instance_id: int | None = None
    memory_mib: int | None = None
    profile: str | None = None
    """Such as `1g.10gb`."""
    uuid: str | None = None
    device_files: list[str] = []
    """Its capability files, which a workload needs besides the card's own."""


class Gpu(Struct, frozen=True, kw_only=True):
    id: str
    """Stable across runs and reorderings: the UUID, else the PCI address."""
    vendor: str
    """`nvidia`, `amd`, or `fake`."""
    uuid: str | None = None
    model: str | None = None
    driver_version: str | None = None
    memory_mib: int | None = None
    pci_address: str | None = None
    """Lower case, as in sysfs: `0000:9b:00.0`."""
    minor: int | None = None
    numa_node: int | None = None
    cpu_affinity: str | None = None
    utilization_percent: int | None = None
    memory_used_mib: int | None = None
    temperature_celsius: float | None = None
    power_watts: float | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    """Both since the driver was loaded."""
    mig_enabled: bool = False
    mig_devices: list[MigDevice] = []
    links: dict[str, str] = {}
    """How it reaches each other GPU or NIC, by id or name, in the vendor's words (`NV18`, `SYS`, `XGMI`)."""
    healthy: bool = True
    health_reasons: list[str] = []
    device_files: list[str] = []
    """The device files that give access to this GPU and no other."""
    vfio_only: bool = False
    """The node keeps it bound to vfio-pci, so only a guest can use it."""


class NumaNode(Struct, frozen=True, kw_only=True):
    id: int
    cpus: str
    memory_mib: int | None = None


class CardGroup(Struct, frozen=True, kw_only=True):
    """What goes to a guest along with a GPU."""

    functions: list[str] = []
    """The PCI addresses of its IOMMU group, without bridges, and with its own first."""
    pci_id: str | None = None
    """Its vendor and device, as in `10de:2330`."""
    blockers: list[str] = []


class Spare(Struct, frozen=True, kw_only=True):
    """An NVMe disk by its WWID, or a fabric adapter's virtual function by its PCI address."""

    id: str
    numa_node: int | None = None
    size_mib: int | None = None
    blockers: list[str] = []


class Passthrough(Struct, frozen=True, kw_only=True):
    cards: dict[str, CardGroup] = {}
    """By the GPU's id."""
    disks: list[Spare] = []
    fabric_functions: list[Spare] = []


class Inventory(Struct, frozen=True, kw_only=True):
    hostname: str
    cpus: int
    memory_mib: int
    disk_mib: int
    numa_nodes: list[NumaNode] = []
    gpus: list[Gpu] = []
    stale: dict[str, str] = {}
    """Vendors whose tool hung or failed, each with the cause. Their GPUs are the last ones seen, if any."""
    warnings: list[str] = []
    """Faults that cost only detail, such as links that could not be read."""
    passthrough: Passthrough = Passthrough()


class Fence(Struct, frozen=True, kw_only=True):
    """One kind of isolation, and whether this node has it."""

    name: str
    enforced: bool
    detail: str
    """What holds or, if it is missing, the cause and the fix."""
