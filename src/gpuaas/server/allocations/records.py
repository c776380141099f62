"""For operators: whose turn it is and why, and the jobs of the past for replay."""

from datetime import datetime

from gpuaas.server.allocations.line import IN_LINE, open_line
from gpuaas.server.kit.db import Reader, Row
from gpuaas.server.kit.paging import PageRequest, cursor_for
from gpuaas.wire.calendar import PastJob, Standing
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page


async def standings(db: Reader, paging: PageRequest) -> Page[Standing]:
    """The order keeps changing, so this list is paged by place."""
    table, first = (await open_line(db)).regular, int(paging.after("0", str.isdecimal))
    order = table.order()[first : first + paging.limit]
    rows = await db.rows(
        f"""SELECT p.id, p.name, o.name, (SELECT count(*) FROM allocations WHERE {IN_LINE} AND NOT preemptible
                                          AND project_id = p.id)
            FROM projects p JOIN orgs o ON o.id = p.org_id WHERE p.id = ANY($1) ORDER BY array_position($1, p.id)""",
        order[: paging.size],
    )
    items = [
        Standing(
            project_id=project_id,
            project=project,
            org_id=(tenant := table.tenants[project_id]).org_id,
            org=org,
            waiting=waiting,
            tier=tenant.tier,
            org_weight=tenant.org_weight,
            project_weight=tenant.project_weight,
            org_use=round(table.used.get(tenant.org_id, 0) / 3600, 3),
            project_use=round(table.used.get(project_id, 0) / 3600, 3),
        )
        for project_id, project, org, waiting in rows
    ]
    return Page(
        items=items, next_cursor=cursor_for(str(first + paging.size)) if len(order) > paging.size else None
    )


async def history(db: Reader, paging: PageRequest, sku: str | None, since: datetime | None) -> Page[PastJob]:
    rows = await db.rows(
        """SELECT * FROM allocations WHERE id > $1 AND ended_at > started_at AND rank = 0 AND occurrence_id IS NULL
               AND NOT preemptible AND sku = coalesce(lower($2), sku) AND created_at >= coalesce($3, created_at)
           ORDER BY id LIMIT $4""",
        *(paging.after_id, sku, since, paging.limit),
    )
    return paging.page(rows, _past_job)


def _past_job(row: Row) -> PastJob:
    return PastJob(
        **{
            name: row[name]
            for name in ("id", "started_at", "sku", "nodes", "priority", "org_id", "project_id")
        },
        arrived_at=row["created_at"],
        seconds=(row["ended_at"] - row["started_at"]).total_seconds(),
        duration=row["duration_seconds"],
        gpus=row["gpus"] * row["nodes"],
        hourly_rate=from_micros(row["hourly_rate_micros"]),
    )
