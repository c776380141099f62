"""What the XML report leaves out about MIG instances: their profiles, UUIDs and capability files."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from gpuaas.agent.discovery.tool import Output
from gpuaas.wire.hardware import Gpu, MigDevice

_CARD = re.compile(r"^GPU [0-9]+: .*\(UUID: (GPU-[\w-]+)\)", re.MULTILINE)
_INSTANCE = re.compile(r"^\s+MIG (\S+)\s+Device\s+([0-9]+): \(UUID: (MIG-[\w/-]+)\)", re.MULTILINE)
_MINOR = re.compile(r"^(\S+) ([0-9]+)$", re.MULTILINE)


def with_names(gpus: Sequence[Gpu], listing: Output) -> list[Gpu]:
    """From `nvidia-smi -L`. Raises rather than report an instance without its size, which would look like a change."""
    _, *sections = _CARD.split(listing.stdout)
    names = {
        (card, int(index)): (profile, uuid)
        for card, lines in zip(sections[::2], sections[1::2], strict=True)
        for profile, index, uuid in _INSTANCE.findall(lines)
    }

    def named(gpu: Gpu, instance: MigDevice) -> MigDevice:
        if name := names.get((gpu.uuid, instance.index)):
            return replace(instance, profile=name[0], uuid=name[1])
        if gpu.healthy and listing.exit_code:
            raise listing.failure("lists no MIG instances")
        return instance

    return [replace(gpu, mig_devices=[named(gpu, each) for each in gpu.mig_devices]) for gpu in gpus]


def with_capabilities(gpu: Gpu, procfs: Path) -> Gpu:
    if not gpu.mig_devices:
        return gpu
    try:
        minors = dict(_MINOR.findall((procfs / "driver/nvidia-caps/mig-minors").read_text()))
    except OSError:
        minors = {}
    return replace(
        gpu, mig_devices=[replace(each, device_files=_files(gpu, each, minors)) for each in gpu.mig_devices]
    )


def _files(gpu: Gpu, instance: MigDevice, minors: Mapping[str, str]) -> list[str]:
    # The table goes by the card's minor number, which need not be its index.
    within = f"gpu{gpu.minor}/gi{instance.gpu_instance_id}"
    found = [minors.get(f"{within}/access"), minors.get(f"{within}/ci{instance.compute_instance_id}/access")]
    return [f"/dev/nvidia-caps/nvidia-cap{minor}" for minor in found] if all(found) else []
