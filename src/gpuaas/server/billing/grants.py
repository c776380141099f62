"""Money that an org is given. It is spent before any other, soonest to expire first, and is never paid out."""

from datetime import datetime

from gpuaas.server.billing import ledger, meters
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.server.kit.errors import Invalid
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.billing import Grant
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page


async def give(tx: Transaction, org_id: str, micros: int, reason: str, expires_at: datetime | None) -> Grant:
    if expires_at and expires_at <= tx.now():
        raise Invalid("expires_at: must be in the future.")
    await ledger.lock(tx, org_id)
    transaction_id = ledger.post(tx, org_id, "grant", reason, granted=micros, other_side="grants")
    ledger.announce_credit(tx, org_id, micros)
    return await add_lot(tx, org_id, micros, reason, expires_at, transaction_id)


async def add_lot(
    tx: Transaction, org_id: str, micros: int, reason: str, expires_at: datetime | None, transaction_id: str
) -> Grant:
    row = await tx.one(
        "INSERT INTO lots VALUES ($1, $2, 'grant', $3, $3, $4, $5, $6, $7) RETURNING *",
        *(new_id(), org_id, micros, reason, expires_at, transaction_id, tx.now()),
    )
    return _present(tx, row)


async def list_grants(db: Reader, paging: PageRequest, org_id: str) -> Page[Grant]:
    rows = await db.rows(
        "SELECT * FROM lots WHERE org_id = $1 AND kind = 'grant' AND id < $2 ORDER BY id DESC LIMIT $3",
        *(org_id, paging.before_id, paging.limit),
    )
    return paging.page(rows, lambda row: _present(db, row))


async def expire(db: Database) -> None:
    """Work that is running first draws on a grant for the time before its expiry."""
    due = "SELECT * FROM lots WHERE left_micros > 0 AND expires_at <= $1"
    for lot in await db.rows(f"{due} ORDER BY expires_at, id", db.now()):
        org_id = lot["org_id"]
        await meters.post_running(db, lot["expires_at"], org_id)
        async with db.transaction() as tx:
            await ledger.lock(tx, org_id)
            if left := await tx.value("SELECT left_micros FROM lots WHERE id = $1", lot["id"]):
                tx.write("UPDATE lots SET left_micros = 0 WHERE id = $1", lot["id"])
                ledger.post(
                    tx,
                    org_id,
                    "grant_expiry",
                    f"Expired: {lot['reason']}",
                    granted=-left,
                    other_side="grants",
                    corrects_id=lot["transaction_id"],
                )
                events.emit(tx, "billing.grant_expired", org_id, org_id=org_id, amount=from_micros(left))


def _present(db: Reader, row: Row) -> Grant:
    return Grant(
        **{name: row[name] for name in ("id", "org_id", "reason", "expires_at", "created_at")},
        amount=from_micros(row["amount_micros"]),
        left=from_micros(row["left_micros"]),
        currency=db.process.settings.currency,
    )
