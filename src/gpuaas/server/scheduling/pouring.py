"""A rough start for a waiter far back: the work ahead of it is poured into the free time of a sample of the nodes."""

import math
from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass

from gpuaas.server.scheduling import room, search
from gpuaas.server.scheduling.model import FOREVER, Need, Node

_SAMPLED_NODES = 48


@dataclass
class _Basin:
    """By `times[n]`, `totals[n]` GPU-seconds have been free. From then on, `free[n]` GPUs are."""

    nodes: list[Node]
    share: float
    times: list[float]
    totals: list[float]
    free: list[float]
    delay: float | None = None
    """How long this shape then waits for room of its own."""


class Pour:
    def __init__(self, nodes: Collection[Node]) -> None:
        self._nodes = nodes
        self._basins: dict[str, _Basin] = {}

    def start_of(self, need: Need, work: float) -> float | None:
        if work == FOREVER:
            return None
        basin = self._basins.get(need.shape) or self._basins.setdefault(need.shape, self._basin(need))
        step = max(0, bisect_left(basin.totals, work * basin.share) - 1)
        if basin.free[step] <= 0:
            return None
        at = basin.times[step] + (work * basin.share - basin.totals[step]) / basin.free[step]
        if basin.delay is None:
            opening = search.earliest(need.at(at), basin.nodes if need.nodes == 1 else self._nodes)
            basin.delay = opening.start - at if opening else FOREVER
        return None if basin.delay == FOREVER else at + basin.delay

    def _basin(self, need: Need) -> _Basin:
        def suits(node: Node) -> bool:
            return isinstance(room.suited(need, node.machine), int)

        among = list(self._nodes)
        some = _sample(among)
        if 2 * sum(map(suits, some)) < len(some):
            some = _sample(among := list(filter(suits, among)))
        basin = _Basin(list(filter(suits, some)), len(some) / max(1, len(among)), [need.start], [0], [0])
        # Where there are no GPUs, what is counted is allocations of this size.
        per_unit, changes = 0 if need.gpus else need.resources.cpu_millis, []
        for node in basin.nodes:
            sold = room.suited(need, node.machine)
            assert isinstance(sold, int)
            basin.free[0] += node.machine.capacity.cpu_millis / per_unit if per_unit else sold.bit_count()
            for hold in node.during(need.start, FOREVER):
                units = hold.resources.cpu_millis / per_unit if per_unit else (hold.mask & sold).bit_count()
                changes += [(hold.start, -units), (hold.end, units)]
        for time, change in sorted(changes):
            if time == FOREVER:
                break
            if time > basin.times[-1]:
                basin.totals.append(basin.totals[-1] + max(0, basin.free[-1]) * (time - basin.times[-1]))
                basin.times.append(time)
                basin.free.append(basin.free[-1])
            basin.free[-1] += change
        return basin


def _sample(nodes: list[Node]) -> list[Node]:
    return nodes[:: math.ceil(len(nodes) / _SAMPLED_NODES) or 1]
