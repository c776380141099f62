"""A card's identity and health, whoever made it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuaas.wire.hardware import Gpu


@dataclass(frozen=True)
class Findings:
    gpus: list[Gpu]
    warnings: list[str] = field(default_factory=list)


def identified(cards: Mapping[str, Gpu]) -> dict[str, Gpu]:
    """Give each card the first name that is its alone: its UUID, its address, or its label in the report."""
    # A card that is reported twice must not be sold twice.
    labels: dict[object, str] = {}
    for label, gpu in cards.items():
        labels.setdefault((gpu.uuid, gpu.pci_address) if gpu.uuid or gpu.pci_address else label, label)
    distinct = {label: cards[label] for label in labels.values()}
    uses = Counter(name for gpu in distinct.values() for name in (gpu.uuid, gpu.pci_address))

    def best_name(label: str, gpu: Gpu) -> str:
        names = (name for name in (gpu.uuid, gpu.pci_address) if name and uses[name] == 1)
        return next(names, f"{gpu.vendor}-{label}")

    return {label: replace(gpu, id=best_name(label, gpu)) for label, gpu in distinct.items()}


def recognised(gpus: Sequence[Gpu], earlier: Sequence[Gpu]) -> list[Gpu]:
    """A failing card may stop telling who it is. It is then the one last seen at its address."""
    taken = {gpu.id for gpu in gpus}
    absent = {gpu.pci_address: gpu for gpu in earlier if gpu.pci_address and gpu.id not in taken}
    former = {gpu.id: absent[at] for gpu in gpus if not gpu.uuid and (at := gpu.pci_address) in absent}
    result = []
    for gpu in gpus:
        before = former.get(gpu.id, gpu)
        links = {former[peer].id if peer in former else peer: link for peer, link in gpu.links.items()}
        result.append(
            replace(
                gpu,
                id=before.id,
                uuid=before.uuid,
                model=gpu.model or before.model,
                memory_mib=gpu.memory_mib or before.memory_mib,
                links=links,
            )
        )
    return result


def in_bus_order(gpus: Iterable[Gpu]) -> list[Gpu]:
    return sorted(gpus, key=lambda gpu: ((gpu.pci_address or "").zfill(16), gpu.id))


def with_faults(gpu: Gpu, reasons: Sequence[str]) -> Gpu:
    return replace(gpu, healthy=False, health_reasons=[*gpu.health_reasons, *reasons]) if reasons else gpu
