"""Where a need fits: nodes go in, and a plan for each node that it takes, or the refusals, come out."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from operator import itemgetter

from gpuaas.server.scheduling import room, topology
from gpuaas.server.scheduling.model import Need, Node, Plan, Purpose, Reason, Refusals
from gpuaas.server.scheduling.room import NEVER, OUT_OF_SERVICE, Room

_COMPARED = 16
"""How many of the best-fitting nodes have their links looked at."""
_Rank = tuple[tuple[int, float], tuple[float, ...]]
"""What outweighs the links between its GPUs, and what does not."""


@dataclass
class _Fabric:
    fits: list[tuple[_Rank, Node, Room]] = field(default_factory=list)
    refused: list[Reason] = field(default_factory=list)


def place(need: Need, nodes: Iterable[Node]) -> list[Plan] | Refusals:
    """Several nodes come from one fabric: the smallest that has enough."""
    fabrics: defaultdict[object, _Fabric] = defaultdict(_Fabric)
    fabric, last_end = fabrics[None], need.start
    for node in nodes:
        if (sold := room.suited(need, node.machine)) is None:
            continue
        if need.nodes > 1:
            fabric = fabrics[node.machine.fabric]
        if isinstance(sold, Reason):
            fabric.refused.append(sold)
            if sold is Reason.DURATION_CAPPED:
                last_end = max(last_end, need.start + node.machine.max_seconds + need.cleanup_seconds)
        elif not (found := room.slots_free(need, node, sold)).cause or room.long_enough(need, node, found):
            fabric.fits.append((_rank(need, node, found), node, found))
        else:
            fabric.refused.append(found.cause)
            if found.end > last_end:
                last_end = found.end
    for fabric in sorted(fabrics.values(), key=lambda each: len(each.fits)):
        plans, too_little = _best(need, fabric.fits)
        if len(plans) >= need.nodes:
            return plans[: need.nodes]
        fabric.refused += [each.cause for each in too_little if each.cause] + [Reason.TOO_FEW_NODES] * len(
            plans
        )
        last_end = max([last_end, *(each.end for each in too_little)])
    counts = [Counter(fabric.refused) for fabric in fabrics.values()]
    return _refusals(need, counts, last_end - need.start - need.cleanup_seconds)


def _refusals(need: Need, counts: list[Counter[Reason]], longest_seconds: float) -> Refusals:
    def enough(without: Collection[Reason]) -> bool:
        return any(sum(n for why, n in each.items() if why not in without) >= need.nodes for each in counts)

    return Refusals(
        sum(counts, Counter()), enough(NEVER | OUT_OF_SERVICE), not enough(NEVER), max(0, longest_seconds)
    )


def _rank(need: Need, node: Node, found: Room) -> _Rank:
    """Nobody evicted, the longest stay, the org's own nodes, and the best fit, which keeps whole nodes free."""
    free, evicts = found.free, 0
    if need.at_once and (free & ~node.occupied).bit_count() < need.gpus:
        evicts = 1 if any(each.leaving and each.mask & free for each in node.occupants) else 2
    in_a_gap = (free & node.held).bit_count() >= need.gpus
    spare = node.machine.capacity.cpu_millis - sum(each.resources.cpu_millis for each in node.occupants)
    fit = (
        not node.machine.org_ids,
        in_a_gap if need.purpose is Purpose.PREEMPTIBLE else not in_a_gap,
        free.bit_count(),
        spare,
    )
    return (evicts, -found.end), fit


def _best(need: Need, fits: list[tuple[_Rank, Node, Room]]) -> tuple[list[Plan], list[Room]]:
    plans, too_little = [], []
    for (_, fit), node, found in sorted(fits, key=itemgetter(0)):
        if isinstance(plan := room.plan(need, node, found), Room):
            too_little.append(plan)
            continue
        evicts = max((1 if each.leaving else 2 for each in plan.in_the_way), default=0)
        plans.append(((evicts, -plan.end, topology.spread(node.machine, plan.mask), fit), plan))
        if len(plans) >= need.nodes + (_COMPARED if need.gpus > 1 or evicts else 0):
            break
    return [plan for _, plan in sorted(plans, key=itemgetter(0))], too_little


def place_inside(need: Need, nodes: Iterable[Node], claim_ids: Collection[str]) -> list[Plan] | Refusals:
    found = [room.inside(need, node, hold) for node in nodes for hold in node.holds if hold.id in claim_ids]
    plans = [each for each in found if isinstance(each, Plan)]
    if len(plans) >= need.nodes:
        plans.sort(key=lambda plan: (len(plan.in_the_way), -plan.node.firm.bit_count()))
        return plans[: need.nodes]
    reasons = Counter(each if isinstance(each, Reason) else Reason.TOO_FEW_NODES for each in found)
    return _refusals(need, [reasons], 0)
