"""Each org's month, closed for good. What is learnt later goes on a later statement."""

import re
from datetime import UTC, date, datetime, timedelta

import msgspec

from gpuaas.server.billing import ledger, meters
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.server.kit.errors import NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.billing import Statement, StatementLine
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page

_WAIT = timedelta(hours=1)
"""After the month's end, for reports that are a little late."""
_SHOWN = ("kind", "description", "project", "date")
_MONTH = re.compile(r"\d{4}-\d\d")


async def close_months(db: Database) -> None:
    month = (db.now() - _WAIT).date().replace(day=1)
    due = "SELECT org_id, open_from FROM accounts WHERE kind = 'cash' AND open_from < $1"
    await meters.post_running(db, datetime(month.year, month.month, 1, tzinfo=UTC))
    for org_id, _ in await db.rows(due, month):
        async with db.transaction() as tx:
            await ledger.lock(tx, org_id)
            while books := await tx.row(f"{due} AND org_id = $2", month, org_id):
                await _close(tx, org_id, books["open_from"])


async def _close(tx: Transaction, org_id: str, month: date) -> None:
    """A month in which nothing moved gets no statement."""
    tx.write(
        "UPDATE accounts SET open_from = open_from + interval '1 month' WHERE org_id = $1 AND kind = 'cash'",
        org_id,
    )
    if not (rows := await _lines(tx, org_id, month)):
        return
    opening = (
        await tx.value("SELECT closing_micros FROM statements WHERE org_id = $1 ORDER BY month DESC", org_id)
        or 0
    )
    total = sum(row["micros"] for row in rows)
    statement = Statement(
        id=new_id(),
        org_id=org_id,
        org_name=await tx.value("SELECT name FROM orgs WHERE id = $1", org_id),
        issuer=tx.process.settings.operator_name,
        month=f"{month:%Y-%m}",
        opening_balance=from_micros(opening),
        total=from_micros(total),
        closing_balance=from_micros(opening + total),
        currency=tx.process.settings.currency,
        closed_at=tx.now(),
        lines=[
            StatementLine(**{name: row[name] for name in _SHOWN}, amount=from_micros(row["micros"]))
            for row in rows
        ],
    )
    tx.write(
        "INSERT INTO statements VALUES ($1, $2, $3, $4, $5)",
        statement.id,
        org_id,
        month,
        opening + total,
        statement,
    )
    events.emit(tx, "statements.closed", statement.id, org_id=org_id, month=statement.month)


async def _lines(db: Reader, org_id: str, month: date) -> list[Row]:
    """Usage is added up by project and SKU. Holds move no money, and are left out."""
    return await db.rows(
        f"""WITH entries AS ({ledger.ENTRIES} WHERE t.org_id = $1 AND t.month = $2 AND t.kind NOT LIKE 'hold%'),
                lines AS (
                    SELECT kind, description, project_id, created_at, amount_micros AS micros, id FROM entries
                    WHERE kind NOT IN ('charge', 'correction')
                    UNION ALL
                    SELECT e.kind,
                        CASE e.kind WHEN 'charge' THEN 'Use of ' ELSE 'Corrections to the use of ' END || m.sku,
                        e.project_id, NULL, sum(e.amount_micros)::bigint, NULL
                    FROM entries e JOIN meters m ON m.id = e.meter_id WHERE e.kind IN ('charge', 'correction')
                    GROUP BY e.kind, e.project_id, m.sku)
            SELECT kind, description, (SELECT name FROM projects WHERE id = project_id) AS project,
                to_char(created_at, 'YYYY-MM-DD') AS date, micros
            FROM lines ORDER BY created_at, id, project, kind, description""",
        *(org_id, month),
    )


async def list_statements(db: Reader, paging: PageRequest, org_id: str) -> Page[Statement]:
    rows = await db.rows(
        """SELECT document, document ->> 'month' AS name FROM statements
           WHERE org_id = $1 AND document ->> 'month' < $2 ORDER BY month DESC LIMIT $3""",
        *(org_id, paging.after("9999-99", _MONTH.fullmatch), paging.limit),
    )
    return paging.page(rows, lambda row: msgspec.convert(row["document"], Statement), key="name")


async def get(db: Reader, org_id: str, reference: str) -> Statement:
    """By id, or by month."""
    document = await db.value(
        "SELECT document FROM statements WHERE org_id = $1 AND (id = $2 OR document ->> 'month' = $3)",
        *(org_id, id_or_none(reference), reference),
    )
    if not document:
        raise NotFound(
            "statement", reference, "Give a month that has ended, as in 2027-01, in which money moved."
        )
    return msgspec.convert(document, Statement)
