"""Which of a node's free GPUs go together: by NVLink first, then the PCI tree and NUMA node, then the NICs."""

import math
from collections.abc import Iterable
from itertools import combinations

from gpuaas.server.scheduling.model import Machine, Slot

_PATHS = {"SYS": 1, "NODE": 2, "PHB": 3, "PXB": 4, "PIX": 5, "XGMI": 11}
"""As `nvidia-smi topo -m` names them, from the farthest. NV1 is 11, NV2 is 12, and so on."""
_DIRECT = 10
_TRY_ALL_UP_TO = 200


def _strength(path: str) -> int:
    return _DIRECT + int(path[2:]) if path.startswith("NV") and path[2:].isdigit() else _PATHS.get(path, 0)


def _bond(one: Slot, other: Slot) -> int:
    return 2 * _strength(one.links.get(other.gpu_id, "")) + (one.numa_node == other.numa_node)


def _tables(machine: Machine) -> tuple[list[list[int]], list[int]]:
    """The bond between each two slots, and that of each with its nearest NIC."""
    if "bonds" not in (memo := machine.memo):
        gpu_ids = {slot.gpu_id for slot in machine.slots}
        memo["bonds"] = (
            [[_bond(one, other) for other in machine.slots] for one in machine.slots],
            [
                max((_strength(path) for peer, path in slot.links.items() if peer not in gpu_ids), default=0)
                for slot in machine.slots
            ],
        )
    tables: tuple[list[list[int]], list[int]] = memo["bonds"]
    return tables


def closest(machine: Machine, free: int, count: int, *, near_nics: bool = False) -> int:
    """A collective goes at the pace of its weakest link. Between equals, the GPUs that are left stay together."""
    if count in (0, free.bit_count()):
        return free if count else 0
    key, memo = (free, count, near_nics), machine.memo
    if key not in memo:
        bonds, nics = _tables(machine)
        indexes = [index for index in range(free.bit_length()) if free >> index & 1]

        def cost(chosen: tuple[int, ...]) -> tuple[int, ...]:
            inner = [bonds[a][b] for a, b in combinations(chosen, 2)]
            cut = sum(bonds[a][b] for a in chosen for b in indexes if b not in chosen)
            to_nics = sum(nics[index] for index in chosen) if near_nics else 0
            return -min(inner, default=0), -sum(inner), -to_nics, cut

        # The parts of one GPU are listed apart, so the first free one is on the GPU that is least in use.
        parts = machine.slots[indexes[0]].kind != "whole"
        best = indexes[:count] if parts else min(_candidates(bonds, indexes, count), key=cost)
        memo[key] = sum(1 << index for index in best)
    mask: int = memo[key]
    return mask


def _candidates(bonds: list[list[int]], indexes: list[int], count: int) -> Iterable[tuple[int, ...]]:
    if math.comb(len(indexes), count) <= _TRY_ALL_UP_TO:
        return combinations(indexes, count)
    return (
        tuple(sorted(indexes, key=lambda other: (other != seed, -bonds[seed][other]))[:count])
        for seed in indexes[:16]
    )


def spread(machine: Machine, mask: int) -> tuple[bool, bool]:
    """Whether some two lack a direct link, and whether they span NUMA nodes."""
    key, memo = ("spread", mask), machine.memo
    if key not in memo:
        slots = machine.slots_in(mask)
        memo[key] = (
            any(_bond(one, other) < 2 * _DIRECT for one, other in combinations(slots, 2)),
            len({slot.numa_node for slot in slots}) > 1,
        )
    answer: tuple[bool, bool] = memo[key]
    return answer
