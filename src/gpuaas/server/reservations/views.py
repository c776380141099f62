"""Reservations as the API shows them."""

from collections import defaultdict
from collections.abc import Sequence

from gpuaas.server.kit import filters
from gpuaas.server.kit.db import Reader, Row
from gpuaas.server.kit.errors import NotFound
from gpuaas.server.kit.ids import id_or_none
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.reservations import occurrences
from gpuaas.server.reservations.occurrences import FINAL, Status
from gpuaas.wire.calendar import Occurrence, Reservation
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page

_RESERVATIONS = """
    SELECT *, (SELECT name FROM projects WHERE id = r.project_id) AS project_name,
        (SELECT name FROM principal_names WHERE id = r.principal_id) AS created_by_name
    FROM reservations r, LATERAL (
        SELECT status FROM occurrences WHERE reservation_id = r.id
        ORDER BY array_position('{active,confirmed,pending,ended,cancelled}', status) LIMIT 1) s"""


async def find(db: Reader, reference: str, project_id: str | None) -> tuple[Row, str | None]:
    """By its id, an occurrence's id, or its name, which means the newest. Gives that occurrence's id too."""
    row = await db.row(
        f"""{_RESERVATIONS} WHERE project_id = coalesce($3, project_id)
                AND (id = coalesce((SELECT reservation_id FROM occurrences WHERE id = $1), $1)
                     OR project_id = $3 AND name = $2) ORDER BY id DESC LIMIT 1""",
        *(as_id := id_or_none(reference.lower()), reference, project_id),
    )
    if not row:
        raise NotFound(
            "reservation", reference, "`gpuaas reservations list` shows those of the current project."
        )
    return row, as_id if as_id != row["id"] else None


async def get(db: Reader, reference: str, project_id: str | None) -> Reservation:
    row, _ = await find(db, reference, project_id)
    return _present(db, row, await _occurrences(db, [row]))


async def list_reservations(
    db: Reader, paging: PageRequest, project_id: str | None, status: str | None
) -> Page[Reservation]:
    statuses = filters.statuses(status, Status)
    rows = await db.rows(
        f"""{_RESERVATIONS} WHERE {"project_id = $1" if project_id else "$1::uuid IS NULL"} AND id < $2
            AND ($3::text[] IS NULL OR status = ANY($3)) ORDER BY id DESC LIMIT $4""",
        *(project_id, paging.before_id, statuses, paging.limit),
    )
    found = await _occurrences(db, rows)
    return paging.page(rows, lambda row: _present(db, row, found))


async def _occurrences(db: Reader, reservations: Sequence[Row]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in await db.rows(
        f"""SELECT *, ARRAY(SELECT node_id FROM claims WHERE holder_id = o.id AND live ORDER BY 1) AS node_ids,
                (SELECT coalesce(sum(amount_micros), 0)::bigint FROM meters WHERE resource_id = o.id) AS cost_micros
            FROM ({occurrences.SELECT} WHERE reservation_id = ANY($1)) o ORDER BY starts_at""",
        [each["id"] for each in reservations],
    ):
        found[row["reservation_id"]].append(row)
    return found


def _present(db: Reader, row: Row, found: dict[str, list[Row]]) -> Reservation:
    rows = found[row["id"]]
    current = next((each for each in rows if each["status"] not in FINAL), rows[-1])
    return Reservation(
        **{name: row[name] for name in ("id", "name", "status", "project_id", "sku", "nodes", "created_at")},
        project_name=row["project_name"],
        created_by=row["principal_id"],
        created_by_name=row["created_by_name"],
        gpus=row["gpus"] * row["nodes"],
        start=current["starts_at"],
        end=current["ends_at"],
        time_zone=row["time_zone"],
        repeat=row["repeat"],
        labels=row["labels"] or {},
        hourly_price=from_micros(row["hourly_rate_micros"] * max(row["gpus"], 1) * row["nodes"]),
        price=from_micros(sum(each["price_micros"] for each in rows)),
        cost=from_micros(sum(each["cost_micros"] for each in rows)),
        currency=db.process.settings.currency,
        cancellation_notice=row["notice_seconds"],
        late_refund_percent=row["late_refund_percent"],
        occurrences=[_occurrence(db, each) for each in rows],
    )


def _occurrence(db: Reader, row: Row) -> Occurrence:
    return Occurrence(
        **{name: row[name] for name in ("id", "status", "node_ids", "reason_code", "reason")},
        start=row["starts_at"],
        end=row["ends_at"],
        price=from_micros(row["price_micros"]),
        cost=from_micros(row["cost_micros"]),
        cancellation_fee=None
        if row["status"] in FINAL
        else from_micros(occurrences.Occurrence.of(row).fee(db.now())),
    )
