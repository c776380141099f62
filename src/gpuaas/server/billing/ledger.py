"""Every movement of money is a transaction whose entries sum to zero, and none is ever changed."""

from gpuaas.server.kit import events
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.money import from_micros
from gpuaas.wire.problem import Problem
from gpuaas.wire.resources import LedgerEntry, Page

POST = """
    cash AS (
        INSERT INTO accounts AS a (org_id, kind, balance_micros) SELECT org_id, 'cash', amount_micros FROM posting
        ON CONFLICT (org_id, kind) DO UPDATE SET balance_micros = a.balance_micros + excluded.balance_micros
        RETURNING id
    ), header AS (
        INSERT INTO ledger_transactions (id, org_id, kind, description, project_id, meter_id, corrects_id, created_at)
        SELECT id, org_id, kind, description, project_id, meter_id, corrects_id, created_at FROM posting
    )
    INSERT INTO ledger_entries (transaction_id, account_id, amount_micros)
    SELECT id, (SELECT id FROM cash), amount_micros FROM posting
    UNION ALL
    SELECT id, (SELECT id FROM accounts WHERE org_id IS NULL AND kind = other_side), -amount_micros FROM posting"""
"""The one way into the ledger. It ends a WITH that has defined `posting`: at most one row, with the columns of a
ledger transaction, `amount_micros` (what the org gains) and `other_side` (the kind of a system account)."""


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


async def credit(tx: Transaction, org_id: str, amount_micros: int, reason: str) -> LedgerEntry:
    transaction_id = new_id()
    tx.write(
        f"""WITH posting AS (
                SELECT $1::uuid AS id, $2::uuid AS org_id, 'credit' AS kind, $3::text AS description,
                    NULL::uuid AS project_id, NULL::uuid AS meter_id, NULL::uuid AS corrects_id,
                    $4::timestamptz AS created_at, $5::bigint AS amount_micros, 'operator_credit' AS other_side
            ), {POST}""",
        *(transaction_id, org_id, reason, tx.now(), amount_micros),
    )
    events.emit(tx, "payments.balance_credited", org_id, org_id=org_id, amount=from_micros(amount_micros))
    return _present(tx, await tx.one(f"{_ENTRIES} WHERE t.id = $1", transaction_id))


_ENTRIES = """
    SELECT t.*, (SELECT resource_id FROM meters WHERE id = t.meter_id) AS resource_id,
        (SELECT sum(e.amount_micros)::bigint FROM ledger_entries e JOIN accounts a ON a.id = e.account_id
         WHERE e.transaction_id = t.id AND a.org_id = t.org_id) AS amount_micros
    FROM ledger_transactions t"""


async def list_entries(
    db: Reader, paging: PageRequest, org_id: str, project_id: str | None
) -> Page[LedgerEntry]:
    rows = await db.rows(
        f"""{_ENTRIES} WHERE t.org_id = $1 AND t.id < $2 AND ($4::uuid IS NULL OR t.project_id = $4)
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
    )
