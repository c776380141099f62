"""When a need fits, going by the calendar. A node is asked again only at a time when it might say yes."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpuaas.server.scheduling import room
from gpuaas.server.scheduling.model import FOREVER, Need, Node, Plan, Purpose, Reason, Refusals
from gpuaas.server.scheduling.placement import place

_COMPARED = 16


class Opening(NamedTuple):
    start: float
    plans: list[Plan]


def earliest(need: Need, nodes: Iterable[Node], not_after: float = FOREVER) -> Opening | None:
    """At the need's start or later."""
    return _nearest(need, nodes, 1, not_after)


def latest(need: Need, nodes: Iterable[Node], not_before: float) -> Opening | None:
    """At the need's start or earlier."""
    return _nearest(need, nodes, -1, not_before)


def _nearest(need: Need, nodes: Iterable[Node], way: int, limit: float) -> Opening | None:
    fabrics: defaultdict[object, list[Node]] = defaultdict(list)
    for node in nodes:
        fabrics[node.machine.fabric if need.nodes > 1 else None].append(node)
    best = None
    for members in fabrics.values():
        if opening := _in_fabric(need, members, way, limit):
            best, limit = opening, opening.start
    return best


def _in_fabric(need: Need, members: list[Node], way: int, limit: float) -> Opening | None:
    """Times are multiplied by `way`, so that the nearer is the smaller in both directions."""
    step = _later if way > 0 else _earlier
    soonest = (node.busy_until(need.gpus, need.start if way > 0 else limit) for node in members)
    bounds = [
        (bound if way > 0 else -FOREVER, index)
        for index, bound in enumerate(soonest)
        if way > 0 or bound <= need.start
    ]
    heapq.heapify(bounds)
    at = way * need.start
    while len(bounds) >= need.nodes:
        at = max(at, bounds[0][0] if need.nodes == 1 else heapq.nsmallest(need.nodes, bounds)[-1][0])
        if at > way * limit or at == FOREVER:
            break
        then, free = None, list[int]()
        while bounds and bounds[0][0] <= at and len(free) < need.nodes + _COMPARED:
            node = members[index := heapq.heappop(bounds)[1]]
            if (sold := room.suited(need, node.machine)) is None or isinstance(sold, Reason):
                continue
            if (bound := way * step(need, node, sold, way * at)) <= at:
                then = then or need.at(way * at)
                if _fits(then, node, sold):
                    free.append(index)
                    continue
                bound = _next_change(then, node, way)
            heapq.heappush(bounds, (bound, index))
        if then and not isinstance(plans := place(then, [members[index] for index in free]), Refusals):
            return Opening(way * at, plans)
        for index in free:
            heapq.heappush(bounds, (at, index))
    return None


def _later(need: Need, node: Node, free: int, start: float) -> float:
    """No start before this has enough slots."""
    end = start + need.shortest_on(node.machine)
    for hold in node.holds_by_end:
        if hold.end <= start:
            break
        if hold.start < end:
            free &= ~hold.mask
            if free.bit_count() < need.gpus or hold.purpose is Purpose.MAINTENANCE:
                return hold.end
    return start


def _earlier(need: Need, node: Node, free: int, start: float) -> float:
    seconds = need.shortest_on(node.machine)
    for hold in node.holds:
        if hold.start - seconds >= start:
            break
        if hold.end > start:
            free &= ~hold.mask
            if free.bit_count() < need.gpus or hold.purpose is Purpose.MAINTENANCE:
                return _whole(hold.start - seconds)
    return start


def _fits(need: Need, node: Node, sold: int) -> bool:
    found = room.slots_free(need, node, sold)
    return room.long_enough(need, node, found) and isinstance(room.plan(need, node, found), Plan)


def _next_change(need: Need, node: Node, way: int) -> float:
    seconds = need.shortest_on(node.machine)
    edges = (hold.end if way > 0 else -_whole(hold.start - seconds) for hold in node.holds)
    return min((edge for edge in edges if edge > way * need.start), default=FOREVER)


def _whole(time: float) -> float:
    """Rounded down, so that adding a duration back cannot overshoot by a float's last digit."""
    return time if time == -FOREVER else time // 1
