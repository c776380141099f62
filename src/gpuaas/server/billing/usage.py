"""What a project used, a meter to a row."""

import csv
import io
from collections.abc import AsyncIterator
from dataclasses import fields, replace
from datetime import datetime

import msgspec

from gpuaas.server.kit.db import Reader, Row
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.cells import spreadsheet_cell
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page, Usage


async def list_usage(
    db: Reader, paging: PageRequest, project_id: str, since: datetime | None, until: datetime | None
) -> Page[Usage]:
    rows = await db.rows(
        """SELECT m.*, s.* FROM meters m, LATERAL (
               SELECT min(started_at) AS started_at,
                      sum(greatest(0, extract(epoch FROM least(ended_at, m.accrued_at) - started_at))) AS seconds,
                      (array_agg(quantity ORDER BY number DESC))[1] AS quantity,
                      (array_agg(hourly_rate_micros ORDER BY number DESC))[1] AS hourly_rate_micros
               FROM meter_segments WHERE meter_id = m.id) s
           WHERE m.project_id = $1 AND m.id < $2
             AND ($3::timestamptz IS NULL OR s.started_at >= $3) AND ($4::timestamptz IS NULL OR s.started_at < $4)
           ORDER BY m.id DESC LIMIT $5""",
        *(project_id, paging.before_id, since, until, paging.limit),
    )
    return paging.page(rows, lambda row: _present(row, db.process.settings.currency))


async def as_csv(
    db: Reader, project_id: str, since: datetime | None, until: datetime | None
) -> AsyncIterator[str]:
    yield ",".join(field.name for field in fields(Usage)) + "\r\n"
    paging = PageRequest(None, 500)
    while items := (await list_usage(db, paging, project_id, since, until)).items:
        text = io.StringIO()
        csv.writer(text).writerows(map(spreadsheet_cell, row.values()) for row in msgspec.to_builtins(items))
        yield text.getvalue()
        paging = replace(paging, key=items[-1].id)


def _present(row: Row, currency: str) -> Usage:
    return Usage(
        id=row["id"],
        project_id=row["project_id"],
        principal_id=row["principal_id"],
        resource_type=row["resource_type"],
        resource_id=row["resource_id"],
        resource_name=row["resource_name"],
        sku=row["sku"],
        quantity=row["quantity"],
        hourly_rate=from_micros(row["hourly_rate_micros"]),
        started_at=row["started_at"],
        ended_at=None if row["running"] else row["accrued_at"],
        seconds=row["seconds"],
        cost=from_micros(row["amount_micros"]),
        currency=currency,
    )
