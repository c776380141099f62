"""Nodes with no more than a map of a large fleet needs, in one query."""

from gpuaas.server.fleet import views
from gpuaas.server.kit import filters
from gpuaas.server.kit.db import Reader, Row
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.overview import FleetNode, FleetSlot
from gpuaas.wire.resources import Page


async def list_nodes(
    db: Reader, paging: PageRequest, search: str | None, status: str | None
) -> Page[FleetNode]:
    rows = await db.rows(
        f"""SELECT n.*, (
                SELECT coalesce(jsonb_agg(jsonb_build_array(s.unit_id, s.status, a.id, a.name) ORDER BY s.id), '[]')
                FROM slot_states s LEFT JOIN LATERAL (
                    SELECT a.id, a.name FROM occupied_slots h JOIN attempts t ON t.id = h.occupancy_id
                        JOIN allocations a ON a.id = t.allocation_id WHERE h.slot_id = s.id LIMIT 1
                ) a ON true WHERE s.node_id = n.id) AS slots
            FROM (SELECT id, name, status, region, simulated, fake_gpus, lower(name) AS key FROM nodes
                  WHERE phase <> 'retired' AND lower(name) > $1 AND {views.chosen("$3", "$4")}
                  ORDER BY lower(name) LIMIT $2) n ORDER BY key""",
        *(paging.after(), paging.limit, search, filters.statuses(status, views.Status)),
    )
    return paging.page(rows, _present, key="key")


def _present(row: Row) -> FleetNode:
    return FleetNode(
        **{name: row[name] for name in ("id", "name", "status", "region", "simulated", "fake_gpus")},
        slots=[
            FleetSlot(unit_id=unit_id, status=status, allocation_id=allocation_id, allocation_name=name)
            for unit_id, status, allocation_id, name in row["slots"]
        ],
    )
