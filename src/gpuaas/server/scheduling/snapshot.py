"""Loads what placement looks at. SQL shortlists the nodes, so that a large fleet is not read for each request."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from gpuaas.server.kit.db import Reader, Row
from gpuaas.server.scheduling.placement import Hold, Need, Node, Resources, Slot


class Market(NamedTuple):
    """Those who compete for the same nodes. All orgs for which no node is kept are one, with an empty id."""

    sku: str
    org_id: str
    node_id: str = ""
    node_labels: str = "{}"
    """These two narrow it, for work that must be near its volumes. The labels are JSON."""


class Demand(NamedTuple):
    """What an earlier waiter wants. It keeps later ones off the nodes that could hold it, and off no others."""

    sku: str
    org_id: str
    node_id: str
    node_labels: str
    gpus: int
    cpu_millis: int
    memory_mib: int


KEPT_ORG = """CASE WHEN org_id = ANY(ARRAY(SELECT unnest(org_ids) FROM nodes WHERE org_ids <> '{}'))
                  THEN org_id::text ELSE '' END"""
"""SQL for the market's org, given a row with an `org_id`."""
_SERVES = """(n.org_ids = '{{}}' OR {} = ANY(n.org_ids::text[]))
             AND {} IN ('', n.id::text) AND n.labels @> {}::jsonb"""
_SHORTLIST = 16
_SOUND = """s.kind = k.slot_kind AND k.slot_profile IN ('', s.profile)
            AND s.status IN ('available', 'in_use', 'cleanup_blocked')"""

# An occupant holds its slots now whatever the calendar says: the end of a claim frees nothing.
_COLUMNS = f"""
    n.id, n.status, n.cpu_millis, n.memory_mib, n.disk_mib, n.fake_gpus,
    (SELECT jsonb_agg(jsonb_build_array(s.id, s.unit_id, s.numa_node) ORDER BY s.pci_address, s.unit_id)
     FROM slot_states s WHERE s.node_id = n.id AND {_SOUND}) AS slots,
    (SELECT jsonb_agg(hold) FROM (
        SELECT jsonb_build_array(
            extract(epoch FROM lower(c.during)), extract(epoch FROM upper(c.during)),
            c.cpu_millis, c.memory_mib, c.disk_mib, ARRAY(SELECT slot_id FROM claim_slots WHERE claim_id = c.id))
        FROM claims c WHERE c.node_id = n.id AND c.live AND c.during && tstzrange(to_timestamp($2), NULL)
        UNION ALL
        SELECT jsonb_build_array(
            $2, NULL, o.cpu_millis, o.memory_mib, o.disk_mib,
            ARRAY(SELECT slot_id FROM occupied_slots WHERE occupancy_id = o.id))
        FROM occupancies o WHERE o.node_id = n.id
            AND (SELECT c.live AND c.during @> to_timestamp($2) FROM claims c WHERE c.id = o.claim_id) IS NOT TRUE
    ) holds (hold)) AS holds"""

_BEST = f"""
    WITH shortlist AS MATERIALIZED (
        SELECT n.id, a.awaited, n.status = 'active' AND NOT a.awaited AND g.free >= $3 AS promising
        FROM sku_nodes m JOIN skus k ON k.name = m.sku JOIN nodes n ON n.id = m.node_id,
            LATERAL (SELECT count(*) AS sound, count(*) FILTER (WHERE s.status = 'available') AS free,
                         count(*) FILTER (WHERE s.status <> 'cleanup_blocked') AS usable
                     FROM slot_states s WHERE s.node_id = n.id AND {_SOUND}) g,
            LATERAL (SELECT EXISTS (
                SELECT FROM unnest($4::text[], $9::text[], $10::text[], $11::text[], $12::int[], $13::int[],
                                   $14::bigint[])
                    w (sku, org_id, pinned_id, node_labels, gpus, cpu_millis, memory_mib) JOIN sku_nodes USING (sku)
                WHERE node_id = n.id AND {_SERVES.format("w.org_id", "w.pinned_id", "w.node_labels")}
                    AND w.gpus <= g.usable AND w.cpu_millis <= n.cpu_millis AND w.memory_mib <= n.memory_mib
            ) AS awaited) a
        WHERE k.name = $1 AND {_SERVES.format("$6", "$7", "$8")}
        ORDER BY promising DESC, g.sound >= $3 DESC, n.status = 'active' DESC, g.free, n.id LIMIT $5
    )
    SELECT {_COLUMNS}, l.awaited, l.promising FROM shortlist l JOIN nodes n USING (id), skus k WHERE k.name = $1"""


@dataclass(frozen=True)
class Shortlist:
    nodes: list[Node]
    complete: bool
    """The SKU has no other node."""
    all_promising: bool
    """Each has enough GPUs free, so others that have may be left out."""


async def _best(
    db: Reader, market: Market, need: Need, awaited: Collection[Demand], limit: int | None
) -> list[Row]:
    skus, *others = ([each[field] for each in awaited] for field in range(len(Demand._fields)))
    return await db.rows(_BEST, market.sku, need.start, need.gpus, skus, limit, *market[1:], *others)


async def shortlist(db: Reader, market: Market, need: Need, awaited: Collection[Demand]) -> Shortlist:
    rows = await _best(db, market, need, awaited, _SHORTLIST)
    return Shortlist(list(map(_node, rows)), len(rows) < _SHORTLIST, all(row["promising"] for row in rows))


async def everything(db: Reader, market: Market, need: Need, awaited: Collection[Demand]) -> list[Node]:
    return list(map(_node, await _best(db, market, need, awaited, None)))


async def one_node(db: Reader, market: Market, need: Need, node_id: str) -> Node | None:
    """None if it no longer serves the market."""
    row = await db.row(
        f"""SELECT {_COLUMNS}, false AS awaited FROM nodes n, skus k
            WHERE k.name = $1 AND n.id = $3 AND n.labels @> k.node_labels
                AND {_SERVES.format("$4", "$5", "$6")}""",
        *(market.sku, need.start, node_id, *market[1:]),
    )
    return _node(row) if row else None


def _node(row: Row) -> Node:
    return Node(
        id=row["id"],
        status=row["status"],
        capacity=Resources(row["cpu_millis"], row["memory_mib"], row["disk_mib"]),
        slots=[Slot(*slot) for slot in row["slots"] or ()],
        holds=[
            Hold(start, math.inf if end is None else end, Resources(*resources), slot_ids)
            for start, end, *resources, slot_ids in row["holds"] or ()
        ],
        awaited=row["awaited"],
        fake_gpus=row["fake_gpus"],
    )
