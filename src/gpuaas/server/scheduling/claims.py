"""A claim promises slots, CPUs, memory and disk on one node over a time range, clean-up included."""

import math
from collections.abc import Collection
from dataclasses import replace

from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.scheduling import snapshot
from gpuaas.server.scheduling.placement import Hold, Need, Node, Plan, Refusals, place
from gpuaas.server.scheduling.snapshot import Demand, Market


class Calendar:
    """Plans and claims within one transaction, reading each part of the calendar as seldom as is safe."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self._seen: dict[tuple[Market, frozenset[Demand]], dict[str, Node]] = {}
        """All of a market's nodes, where they are few enough to have been read at once."""
        self._locked: set[str] = set()

    async def plan(self, market: Market, need: Need, awaited: Collection[Demand]) -> Plan | Refusals:
        """Refusals may be counted over a shortlist only; `snapshot.everything` has every node."""
        key = (market, frozenset(awaited))
        if key in self._seen:
            return place(need, self._seen[key].values())
        shortlist = await snapshot.shortlist(self._tx, market, need, awaited)
        outcome = place(need, shortlist.nodes)
        if shortlist.complete:
            self._seen[key] = {node.id: node for node in shortlist.nodes}
        # The shortlist goes by GPUs alone, so nodes short of CPUs or memory may have crowded out one that would do.
        elif isinstance(outcome, Refusals) and (shortlist.all_promising or not outcome.only_busy):
            return place(need, await snapshot.everything(self._tx, market, need, awaited))
        return outcome

    async def claim(self, market: Market, need: Need, plan: Plan, project_id: str) -> str | None:
        """The claim's id, or None if the node has changed since the plan was made.

        The exclusion constraint guards slots, but cannot add up CPUs and memory: hence the lock and the second look.
        """
        node = plan.node
        if node.id not in self._locked:
            await self._tx.execute("SELECT FROM nodes WHERE id = $1 FOR NO KEY UPDATE", node.id)
            self._locked.add(node.id)
            fresh = await snapshot.one_node(self._tx, market, need, node.id)
            planned = (
                [replace(fresh, slots=[slot for slot in fresh.slots if slot in plan.slots])] if fresh else []
            )
            if not (fresh and isinstance(place(need, planned), Plan)):
                self._seen.clear()
                return None
            node = fresh
        claim_id, slot_ids = new_id(), [slot.id for slot in plan.slots]
        self._tx.write(
            """WITH claim AS (
                   INSERT INTO claims (id, node_id, project_id, during, cpu_millis, memory_mib, disk_mib)
                   VALUES ($1, $2, $3, tstzrange(to_timestamp($4), to_timestamp($5)), $6, $7, $8) RETURNING during
               )
               INSERT INTO claim_slots (claim_id, slot_id, during) SELECT $1, unnest($9::uuid[]), during FROM claim""",
            *(claim_id, node.id, project_id, need.start, None if math.isinf(need.end) else need.end),
            *(*need.resources, slot_ids),
        )
        # Another market may sell other slots of this node, so its view is dropped rather than mended.
        self._seen = {key: nodes for key, nodes in self._seen.items() if key[0] == market}
        holds = [*node.holds, Hold(need.start, need.end, need.resources, slot_ids)]
        for nodes in self._seen.values():
            nodes[node.id] = replace(node, holds=holds, awaited=nodes[node.id].awaited)
        return claim_id


def end(tx: Transaction, claim_id: str) -> None:
    """What is left of its range is given back; the part that was used stays, as history."""
    tx.write(
        """WITH claim AS (
               UPDATE claims SET live = false, during = during * tstzrange(NULL, $2) WHERE id = $1 AND live
               RETURNING during
           )
           UPDATE claim_slots SET live = false, during = claim.during FROM claim WHERE claim_id = $1""",
        *(claim_id, tx.now()),
    )
