"""Every movement of money is a transaction whose entries sum to zero, and none is ever changed."""

from dataclasses import dataclass

from gpuaas.server.kit import events
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.money import from_micros
from gpuaas.wire.problem import Problem
from gpuaas.wire.resources import LedgerEntry, Page

_OTHER_SIDE = {"credit": "operator_credit", "charge": "revenue", "correction": "revenue"}


@dataclass(frozen=True, kw_only=True)
class Posting:
    kind: str
    org_id: str
    amount_micros: int
    """What the org gains; negative for a charge."""
    description: str
    project_id: str | None = None
    meter_id: str | None = None
    corrects_id: str | None = None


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


async def post(tx: Transaction, posting: Posting) -> str:
    transaction_id = new_id()
    await tx.execute(
        """WITH cash AS (
               INSERT INTO accounts AS a (org_id, kind, balance_micros) VALUES ($2, 'cash', $3)
               ON CONFLICT (org_id, kind) DO UPDATE SET balance_micros = a.balance_micros + $3 RETURNING id
           ), header AS (
               INSERT INTO ledger_transactions
                   (id, org_id, kind, description, project_id, meter_id, corrects_id, created_at)
               VALUES ($1, $2, $5, $6, $7, $8, $9, $10)
           )
           INSERT INTO ledger_entries (transaction_id, account_id, amount_micros)
           VALUES ($1, (SELECT id FROM cash), $3),
                  ($1, (SELECT id FROM accounts WHERE org_id IS NULL AND kind = $4), -$3)""",
        *(transaction_id, posting.org_id, posting.amount_micros, _OTHER_SIDE[posting.kind], posting.kind),
        *(posting.description, posting.project_id, posting.meter_id, posting.corrects_id, tx.now()),
    )
    return transaction_id


async def credit(tx: Transaction, org_id: str, amount_micros: int, reason: str) -> LedgerEntry:
    posting = Posting(kind="credit", org_id=org_id, amount_micros=amount_micros, description=reason)
    transaction_id = await post(tx, posting)
    events.emit(tx, "payments.balance_credited", org_id, org_id=org_id, amount=from_micros(amount_micros))
    return _present(tx, await tx.one(f"{_ENTRIES} WHERE t.id = $1", transaction_id))


_ENTRIES = """
    SELECT t.*, (SELECT resource_id FROM meters WHERE id = t.meter_id) AS resource_id,
        (SELECT sum(e.amount_micros)::bigint FROM ledger_entries e JOIN accounts a ON a.id = e.account_id
         WHERE e.transaction_id = t.id AND a.org_id = t.org_id) AS amount_micros
    FROM ledger_transactions t"""


async def list_entries(db: Reader, paging: PageRequest, org_id: str) -> Page[LedgerEntry]:
    rows = await db.rows(
        f"{_ENTRIES} WHERE t.org_id = $1 AND t.id < $2 ORDER BY t.id DESC LIMIT $3",
        *(org_id, paging.before_id, paging.limit),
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
