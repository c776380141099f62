"""What sysfs says of a PCI function."""

from dataclasses import dataclass
from pathlib import Path

SYSFS = Path("/sys")
VFIO = "vfio-pci"
_BRIDGES = ("0x0600", "0x0604")


def text_of(file: Path) -> str:
    """Empty if the kernel has no such file, or no answer."""
    try:
        return file.read_text().strip()
    except OSError:
        return ""


def numa_node_of(device: Path) -> int | None:
    return int(text) if (text := text_of(device / "numa_node")).isdigit() else None


@dataclass(frozen=True)
class Function:
    address: str
    sysfs: Path = SYSFS

    @property
    def folder(self) -> Path:
        return self.sysfs / "bus/pci/devices" / self.address

    def read(self, name: str) -> str:
        return text_of(self.folder / name)

    @property
    def pci_id(self) -> str:
        return f"{self.read('vendor')[2:]}:{self.read('device')[2:]}"

    @property
    def driver(self) -> str | None:
        link = self.folder / "driver"
        return link.resolve().name if link.exists() else None

    def group(self) -> list[str]:
        """Itself, and then the rest of its IOMMU group but for bridges. Empty if there is no IOMMU."""
        members = sorted(path.name for path in self.folder.glob("iommu_group/devices/*"))
        others = [
            address
            for address in members
            if address != self.address
            and not Function(address, self.sysfs).read("class").startswith(_BRIDGES)
        ]
        return [self.address, *others] if members else []


def functions(sysfs: Path) -> list[Function]:
    return [Function(path.name, sysfs) for path in sorted(sysfs.glob("bus/pci/devices/*"))]
