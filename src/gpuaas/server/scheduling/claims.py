"""A claim promises slots, CPUs, memory and disk on one node over a time range, clean-up included."""

import math
from dataclasses import replace

from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.scheduling import snapshot
from gpuaas.server.scheduling.placement import Need, Plan, place


async def commit(tx: Transaction, sku: str, need: Need, plan: Plan, project_id: str) -> str | None:
    """The claim's id, or None if the node has changed since the plan was made.

    The exclusion constraint guards slots, but cannot add up CPUs and memory: hence the lock and the second look.
    """
    await tx.execute("SELECT FROM nodes WHERE id = $1 FOR NO KEY UPDATE", plan.node.id)
    node = await snapshot.one_node(tx, sku, need, plan.node.id)
    planned = [slot for slot in node.slots if slot in plan.slots]
    if not isinstance(place(need, [replace(node, slots=planned)]), Plan):
        return None
    claim_id = new_id()
    await tx.execute(
        """WITH claim AS (
               INSERT INTO claims (id, node_id, project_id, during, cpu_millis, memory_mib, disk_mib)
               VALUES ($1, $2, $3, tstzrange(to_timestamp($4), to_timestamp($5)), $6, $7, $8) RETURNING during
           )
           INSERT INTO claim_slots (claim_id, slot_id, during) SELECT $1, unnest($9::uuid[]), during FROM claim""",
        *(claim_id, node.id, project_id, need.start, None if math.isinf(need.end) else need.end),
        *(*need.resources, [slot.id for slot in planned]),
    )
    return claim_id


async def end(tx: Transaction, claim_id: str) -> None:
    """What is left of its range is given back; the part that was used stays, as history."""
    await tx.execute(
        """WITH claim AS (
               UPDATE claims SET live = false, during = during * tstzrange(NULL, $2) WHERE id = $1 AND live
               RETURNING during
           )
           UPDATE claim_slots SET live = false, during = claim.during FROM claim WHERE claim_id = $1""",
        *(claim_id, tx.now()),
    )
