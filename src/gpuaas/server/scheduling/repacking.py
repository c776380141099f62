"""Making room by moving bookings that have not started, between slots of their own markets.

Those near the wanted time are taken off a few nodes, and put back in order of start. On one node of equal slots
that finds room whenever there is any. Across nodes it backtracks, within a budget.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

from gpuaas.server.scheduling import room
from gpuaas.server.scheduling.model import Hold, Need, Node, Plan, Purpose, Reason, Resources

_SPARE_NODES = 8
_MOST_MOVABLE = 120
_RETRIES = 200


class Item(NamedTuple):
    """One node's part of a booking."""

    id: str
    need: Need
    family: str
    """The parts of one booking are on different nodes of one fabric."""
    home: tuple[str, int] | None = None
    """Its node and mask, if it has a place."""
    apart_from: frozenset[str] = frozenset()
    fabric: tuple[str, str] | None = None
    """These two come from parts of its family that stay where they are."""


def lightest(need: Need, nodes: Iterable[Node]) -> list[Node]:
    """Those of its market that hold least during its time. A few may have no room for it, but have for others."""
    start, loads = need.start, []
    end = start + (need.seconds or 0) + need.cleanup_seconds
    least = replace(need, gpus=min(need.gpus, 1), resources=Resources())
    busy: list[Node] = []
    for node in nodes:
        if node.busy_until(need.gpus, start) > start:
            if len(busy) < _SPARE_NODES and isinstance(room.suited(least, node.machine), int):
                busy.append(node)
        elif isinstance(sold := room.suited(least, node.machine), int):
            load = 0.0
            for hold in node.holds:
                if hold.start >= end:
                    break
                if hold.end > start:
                    load += hold.mask.bit_count() * (min(hold.end, end) - max(hold.start, start))
            loads.append((load / (end - start) - sold.bit_count(), node))
    fabrics: defaultdict[object, list[Node]] = defaultdict(list)
    small: list[Node] = []
    for _, node in sorted(loads, key=itemgetter(0)):
        if not isinstance(room.suited(need, node.machine), int):
            small.append(node)
            continue
        (members := fabrics[node.machine.fabric if need.nodes > 1 else None]).append(node)
        if len(members) >= need.nodes + _SPARE_NODES:
            break
    hosts = max(fabrics.values(), key=len, default=[])
    return hosts + [*small, *busy][:_SPARE_NODES] if len(hosts) >= need.nodes else []


def overbooked(need: Need, nodes: Iterable[Node]) -> bool:
    """At some moment too few slots are free on all these nodes together, so no move can help."""
    changes, spare = [], -need.gpus * need.nodes
    for node in nodes:
        sold = node.machine.sold_in(need.market) or 0
        spare += sold.bit_count()
        for hold in node.during(need.start, need.start + need.shortest_on(node.machine)):
            count = (hold.mask & sold).bit_count()
            changes += [(hold.start, count), (hold.end, -count)]
    for _, count in sorted(changes):
        if (spare := spare - count) < 0:
            return True
    return spare < 0


def nearby(nodes: Iterable[Node], start: float, end: float, now: float) -> list[str]:
    """The claims of unstarted bookings that overlap that time, and of those that overlap them."""
    left = [
        hold for node in nodes for hold in node.holds if hold.purpose is Purpose.BOOKING and hold.start > now
    ]
    found: list[Hold] = []
    while len(found) < _MOST_MOVABLE and (touching := [h for h in left if h.start < end and start < h.end]):
        left = [hold for hold in left if not (hold.start < end and start < hold.end)]
        found += touching
        start, end = min(start, *(h.start for h in touching)), max(end, *(h.end for h in touching))
    return [hold.id for hold in found[:_MOST_MOVABLE]]


def repack(nodes: Collection[Node], items: Sequence[Item]) -> dict[str, Plan] | None:
    """A plan for every item, or None. An item stays at home if it can."""
    ordered = sorted(items, key=lambda item: (item.need.start, -item.need.gpus, item.home is None))
    first, ids = min((item.need.start for item in ordered), default=0), {item.id for item in ordered}
    last = max((i.need.start + (i.need.seconds or 0) + i.need.cleanup_seconds for i in ordered), default=0)
    board = {n.id: Node(n.machine, (h for h in n.during(first, last) if h.id not in ids)) for n in nodes}
    plans: list[Plan] = []
    choices: list[Iterator[Plan]] = []
    retries = 0
    while len(plans) < len(ordered):
        item = ordered[len(plans)]
        if len(choices) == len(plans):
            kin = [plan for other, plan in zip(ordered, plans, strict=False) if other.family == item.family]
            choices.append(_places(item, board, kin))
        if plan := next(choices[-1], None):
            hold = Hold(item.need.start, plan.end, plan.mask, item.need.resources, Purpose.BOOKING, item.id)
            board[plan.node.id] = plan.node.holding(hold)
            plans.append(plan)
            continue
        choices.pop()
        if not plans or (retries := retries + 1) > _RETRIES:
            return None
        undone = plans.pop()
        board[undone.node.id] = undone.node
    return {item.id: plan for item, plan in zip(ordered, plans, strict=True)}


def _places(item: Item, board: Mapping[str, Node], kin: Sequence[Plan]) -> Iterator[Plan]:
    need, (home_id, home_mask) = item.need, item.home or ("", 0)
    taken = item.apart_from | {plan.node.id for plan in kin}
    fabric = kin[0].node.machine.fabric if kin else item.fabric
    for node in sorted(board.values(), key=lambda each: each.id != home_id):
        if node.id in taken or fabric not in (None, node.machine.fabric):
            continue
        if (sold := room.suited(need, node.machine)) is None or isinstance(sold, Reason):
            continue
        found = room.slots_free(need, node, sold)
        if node.id == home_id and (found.free & home_mask).bit_count() >= need.gpus:
            found = found._replace(free=found.free & home_mask)
        if not found.cause and isinstance(plan := room.plan(need, node, found), Plan):
            yield plan
