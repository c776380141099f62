"""Usage added up over a time. Each meter is cut at the edges and at midnights, and the parts add up exactly."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.errors import Invalid
from gpuaas.server.kit.paging import PageRequest, cursor_for
from gpuaas.wire.billing import UsageGroup
from gpuaas.wire.money import from_micros
from gpuaas.wire.requests import NAME_PATTERN
from gpuaas.wire.resources import Page

MAX_DAYS = 1100
_MAX_DIMENSIONS = 6
_DIMENSIONS = {
    "org": "(SELECT name || ' ' || id FROM orgs WHERE id = {})",
    "project": "(SELECT name FROM projects WHERE id = {})",
    "user": "(SELECT name FROM principal_names WHERE id = {})",
}
_COLUMNS = {
    "org": "org_id",
    "project": "project_id",
    "user": "principal_id",
    "sku": "sku",
    "app": "app",
    "type": "resource_type",
    "day": "to_char(day, 'YYYY-MM-DD')",
    "month": "to_char(day, 'YYYY-MM')",
}


@dataclass(frozen=True)
class Selection:
    org_id: str | None
    project_id: str | None
    since: datetime
    until: datetime

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.org_id, self.project_id, self.since, self.until


def select(
    db: Reader, org_id: str | None, project_id: str | None, since: datetime | None, until: datetime | None
) -> Selection:
    """Without times, the month so far."""
    last = (until - timedelta(microseconds=1)) if until else db.now()
    since = since or last.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    until = until or max(since, db.now()) + timedelta(minutes=1)
    if not timedelta() < until - since <= timedelta(days=MAX_DAYS):
        raise Invalid(f"until: must be after since, by at most {MAX_DAYS} days.")
    return Selection(org_id, project_id, since, until)


def meter_days(selection: Selection) -> str:
    """SQL that takes the selection's arguments. Most meters lie within one day, and need no arithmetic."""
    return f"""
        SELECT m.*, day, part.start, part.stop,
            CASE WHEN part.start = m.started_at AND part.stop = m.accrued_at THEN m.amount_micros
                 ELSE meter_amount(m.id, part.stop) - meter_amount(m.id, part.start) END AS micros,
            (SELECT sum(quantity * greatest(0, extract(epoch FROM
                        least(s.ended_at, part.stop) - greatest(s.started_at, part.start))))
             FROM meter_segments s WHERE s.meter_id = m.id) AS unit_seconds
        FROM meters m,
            generate_series(date_trunc('day', greatest(m.started_at, $3)), least(m.accrued_at, $4), '1 day') day,
            LATERAL (SELECT greatest(m.started_at, $3, day) AS start,
                         least(m.accrued_at, $4, day + interval '1 day') AS stop) part
        WHERE {"m.org_id = $1" if selection.org_id else "$1::uuid IS NULL"}
            AND m.project_id = coalesce($2, m.project_id)
            AND (m.ended_at IS NULL OR m.ended_at > $3) AND m.started_at < $4 AND part.start < part.stop"""


def as_hours(unit_seconds: Decimal) -> Decimal:
    return from_micros(round(unit_seconds * 1_000_000 / 3600))


async def cost_micros(db: Reader, org_id: str, since: datetime) -> int:
    return int(
        await db.value(
            """SELECT coalesce(sum(amount_micros - CASE WHEN started_at < $2
                                   THEN meter_amount(id, least($2, accrued_at)) ELSE 0 END), 0)
               FROM meters WHERE org_id = $1 AND (ended_at IS NULL OR ended_at > $2)""",
            *(org_id, since),
        )
    )


def dimensions(text: str) -> list[str]:
    names = [word.strip() for word in text.split(",") if word.strip()]
    names = [f"label:{name[6:]}" if name.lower().startswith("label:") else name.lower() for name in names]
    known = (
        name in _COLUMNS or (name.startswith("label:") and re.fullmatch(NAME_PATTERN, name[6:]))
        for name in names
    )
    if not (0 < len(names) <= _MAX_DIMENSIONS and all(known)):
        raise Invalid(
            f"group_by: must be up to {_MAX_DIMENSIONS} of {', '.join(_COLUMNS)} and label:KEY, separated by commas."
        )
    return list(dict.fromkeys(names))


async def groups(
    db: Reader, selection: Selection, names: list[str], offset: int = 0, limit: int | None = None
) -> list[UsageGroup]:
    """Things are grouped by their ids, and shown by their names."""
    labels = [name[6:] for name in names if name not in _COLUMNS]
    keys = [_COLUMNS.get(name) or f"labels ->> ${7 + labels.index(name[6:])}" for name in names]
    numbered = [f"k{number}" for number in range(len(names))]
    shown = ", ".join(
        _DIMENSIONS.get(name, "{}").format(key) for name, key in zip(names, numbered, strict=True)
    )
    rows = await db.rows(
        f"""SELECT ARRAY[{shown}] AS names, seconds, micros
            FROM (SELECT {", ".join(keys)}, sum(unit_seconds), sum(micros) FROM ({meter_days(selection)}) parts
                  GROUP BY {", ".join(keys)}) g ({", ".join(numbered)}, seconds, micros)
            ORDER BY 1, {", ".join(numbered)} OFFSET $5 LIMIT $6""",
        *(*selection.arguments, offset, limit, *labels),
    )
    return [
        UsageGroup(
            group=dict(zip(names, row["names"], strict=True)),
            hours=as_hours(row["seconds"]),
            cost=from_micros(int(row["micros"])),
            currency=db.process.settings.currency,
        )
        for row in rows
    ]


async def page_of_groups(
    db: Reader, paging: PageRequest, selection: Selection, group_by: str
) -> Page[UsageGroup]:
    offset = int(paging.after("0", re.compile(r"\d{1,9}").fullmatch))
    found = await groups(db, selection, dimensions(group_by), offset, paging.limit)
    more = len(found) > paging.size
    return Page(
        items=found[: paging.size], next_cursor=cursor_for(str(offset + paging.size)) if more else None
    )
