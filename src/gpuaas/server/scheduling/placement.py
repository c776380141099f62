"""Where a need fits: a snapshot goes in, and a plan or the refusals come out. No clock, no database.

Times are plain numbers (Unix seconds), and an open end is infinity.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Resources(NamedTuple):
    cpu_millis: int
    memory_mib: int
    disk_mib: int


@dataclass(frozen=True)
class Need:
    gpus: int
    resources: Resources
    start: float
    end: float


@dataclass(frozen=True)
class Slot:
    id: str
    gpu_id: str
    numa_node: int | None


@dataclass(frozen=True)
class Hold:
    """A claim, or an occupant whom no claim covers."""

    start: float
    end: float
    resources: Resources
    slot_ids: Sequence[str]


@dataclass(frozen=True)
class Node:
    id: str
    status: str
    capacity: Resources
    slots: Sequence[Slot]
    """The sound ones, whether or not they are held, in order of preference."""
    holds: Sequence[Hold] = ()
    awaited: bool = False
    """Someone earlier in the queue is waiting for this node."""
    fake_gpus: bool = False


class Reason(StrEnum):
    TOO_SMALL = "too_small"
    OFFLINE = "node_offline"
    DRAINING = "node_draining"
    GPUS_BUSY = "gpus_busy"
    CPUS_BUSY = "cpus_busy"
    MEMORY_BUSY = "memory_busy"
    DISK_BUSY = "disk_busy"
    QUEUED_AHEAD = "queued_ahead"


@dataclass(frozen=True)
class Plan:
    node: Node
    slots: Sequence[Slot]


@dataclass(frozen=True)
class Refusals:
    by_reason: Counter[Reason]
    """One count for each node."""

    @property
    def only_busy(self) -> bool:
        """Some node would do, once its present users have gone."""
        return bool(self.by_reason.keys() - {Reason.TOO_SMALL, Reason.OFFLINE, Reason.DRAINING})

    @property
    def hopeless(self) -> bool:
        return self.by_reason.keys() <= {Reason.TOO_SMALL}


def place(need: Need, nodes: Iterable[Node]) -> Plan | Refusals:
    """Within one NUMA node if any node allows; then the best fit, which keeps whole nodes for large needs."""
    fits = []
    refusals: Counter[Reason] = Counter()
    for node in nodes:
        room = _room(need, node)
        if isinstance(room, Reason):
            refusals[room] += 1
            continue
        free, spare = room
        slots = _closest(free, need.gpus)
        spans_numa_nodes = len({slot.numa_node for slot in slots}) > 1
        fits.append(((spans_numa_nodes, len(free), spare, node.id), Plan(node, slots)))
    return min(fits, key=lambda fit: fit[0])[1] if fits else Refusals(refusals)


def _room(need: Need, node: Node) -> tuple[list[Slot], Resources] | Reason:
    if len(node.slots) < need.gpus or any(a < b for a, b in zip(node.capacity, need.resources, strict=True)):
        return Reason.TOO_SMALL
    if node.status != "active":
        return Reason.DRAINING if node.status == "draining" else Reason.OFFLINE
    holds = [hold for hold in node.holds if hold.start < need.end and need.start < hold.end]
    held = {slot_id for hold in holds for slot_id in hold.slot_ids}
    free = [slot for slot in node.slots if slot.id not in held]
    if len(free) < need.gpus:
        return Reason.GPUS_BUSY
    spare = Resources(*(have - used for have, used in zip(node.capacity, _peak(holds), strict=True)))
    reasons = (Reason.CPUS_BUSY, Reason.MEMORY_BUSY, Reason.DISK_BUSY)
    for have, wanted, reason in zip(spare, need.resources, reasons, strict=True):
        if have < wanted:
            return reason
    return Reason.QUEUED_AHEAD if node.awaited else (free, spare)


def _peak(holds: Sequence[Hold]) -> Resources:
    """The most in use at any one moment. Holds that follow one another do not add up."""
    changes = [(hold.start, 1, hold.resources) for hold in holds]
    changes += [(hold.end, -1, hold.resources) for hold in holds]
    in_use = peak = [0, 0, 0]
    for _, sign, resources in sorted(changes):
        in_use = [used + sign * amount for used, amount in zip(in_use, resources, strict=True)]
        peak = list(map(max, peak, in_use))
    return Resources(*peak)


def _closest(free: Sequence[Slot], count: int) -> list[Slot]:
    """From the smallest NUMA node that has enough, or else from as few as possible."""
    by_numa_node = defaultdict(list)
    for slot in free:
        by_numa_node[slot.numa_node].append(slot)
    groups = list(by_numa_node.values())
    if enough := [group for group in groups if len(group) >= count]:
        return min(enough, key=len)[:count]
    return [slot for group in sorted(groups, key=len, reverse=True) for slot in group][:count]
