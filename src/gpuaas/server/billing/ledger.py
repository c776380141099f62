"""Every movement of money is a transaction whose entries sum to zero, and none is ever changed.

The posting itself is done by functions in the database, so that a job's charge costs no extra trip. They are in the
migration that made them.
"""

from typing import Any

from gpuaas.server.kit import events
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.money import from_micros
from gpuaas.wire.problem import Problem
from gpuaas.wire.resources import LedgerEntry, Page


async def open_books(tx: Transaction) -> None:
    """Amounts carry no currency of their own, so the one that an install starts with is for good."""
    wanted = tx.process.settings.currency
    await tx.execute(
        "INSERT INTO billing_state (currency, accrued_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        wanted,
        tx.now(),
    )
    if (stored := await tx.value("SELECT currency FROM billing_state")) != wanted:
        raise Problem(
            f"This database keeps its money in {stored}, not {wanted}. Set GPUAAS_CURRENCY={stored}."
        )


async def lock(tx: Transaction, org_id: str) -> None:
    """An org's accounts, lots and holds. Meters are locked before this, never after."""
    await tx.execute("SELECT lock_books($1)", org_id)


def post(
    tx: Transaction,
    org_id: str,
    kind: str,
    description: str,
    *,
    cash: int = 0,
    granted: int = 0,
    held: int = 0,
    other_side: str | None = None,
    project_id: str | None = None,
    meter_id: str | None = None,
    corrects_id: str | None = None,
    details: dict[str, Any] | None = None,
    id: str | None = None,
) -> str:
    """The amounts are the millionths that each of the org's accounts gains. The caller has locked the books."""
    id = id or new_id()
    tx.write(
        """SELECT post(($1::uuid, $2::uuid, $3::uuid, $4::text, $5::text, $6::uuid, $7::uuid, $8::timestamptz, NULL,
                        $9::jsonb)::ledger_transactions, $10::bigint, $11, $12, $13),
                  spend_payments($2, $1, -$10)""",
        *(id, org_id, project_id, kind, description, meter_id, corrects_id, tx.now(), details),
        *(cash, granted, held, other_side),
    )
    return id


def announce_credit(tx: Transaction, org_id: str, micros: int) -> None:
    events.emit(tx, "payments.balance_credited", org_id, org_id=org_id, amount=from_micros(micros))


async def credit(tx: Transaction, org_id: str, amount_micros: int, reason: str) -> LedgerEntry:
    await lock(tx, org_id)
    transaction_id = post(tx, org_id, "credit", reason, cash=amount_micros, other_side="operator_credit")
    announce_credit(tx, org_id, amount_micros)
    return await _get(tx, transaction_id)


async def correct_credit(
    tx: Transaction, org_id: str, entry_id: str, amount_micros: int, reason: str
) -> LedgerEntry:
    """Take back some of an operator's credit that was given by mistake."""
    await lock(tx, org_id)
    currency = tx.process.settings.currency
    rows = await tx.rows(
        f"{ENTRIES} WHERE t.org_id = $1 AND $2 IN (t.id, t.corrects_id) ORDER BY t.id", org_id, entry_id
    )
    if not rows or rows[0]["kind"] != "credit":
        raise NotFound(
            "credit", entry_id, "Give the id of an entry of the kind `credit` in this org's ledger."
        )
    if amount_micros > (left := sum(row["amount_micros"] for row in rows)):
        raise Conflict("correction_too_large", f"Only {from_micros(left)} {currency} of that credit stands.")
    parts: dict[str, Any] = {"cash": -amount_micros, "other_side": "operator_credit", "corrects_id": entry_id}
    return await _get(tx, post(tx, org_id, "credit_correction", reason, **parts))


async def _get(db: Reader, transaction_id: str) -> LedgerEntry:
    return _present(db, await db.one(f"{ENTRIES} WHERE t.id = $1", transaction_id))


ENTRIES = """
    SELECT t.*, (SELECT resource_id FROM meters WHERE id = t.meter_id) AS resource_id,
        (SELECT sum(e.amount_micros)::bigint FROM ledger_entries e JOIN accounts a ON a.id = e.account_id
         WHERE e.transaction_id = t.id AND a.org_id = t.org_id) AS amount_micros
    FROM ledger_transactions t"""


async def list_entries(
    db: Reader, paging: PageRequest, org_id: str, project_id: str | None
) -> Page[LedgerEntry]:
    rows = await db.rows(
        f"""{ENTRIES} WHERE t.org_id = $1 AND t.id < $2 AND ($4::uuid IS NULL OR t.project_id = $4)
            ORDER BY t.id DESC LIMIT $3""",
        *(org_id, paging.before_id, paging.limit, project_id),
    )
    return paging.page(rows, lambda row: _present(db, row))


def _present(db: Reader, row: Row) -> LedgerEntry:
    return LedgerEntry(
        id=row["id"],
        org_id=row["org_id"],
        project_id=row["project_id"],
        kind=row["kind"],
        amount=from_micros(row["amount_micros"]),
        currency=db.process.settings.currency,
        description=row["description"],
        resource_id=row["resource_id"],
        corrects_id=row["corrects_id"],
        created_at=row["created_at"],
        details=row["details"],
    )
