"""What the operator has agreed with one org: how far it may go into debt, and its discount."""

from decimal import Decimal

from gpuaas.server.billing import ledger
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.wire.billing import BillingTerms
from gpuaas.wire.billing_requests import TermsChange
from gpuaas.wire.money import from_micros, to_micros


async def get(db: Reader, org_id: str) -> BillingTerms:
    row = await db.row(
        "SELECT credit_limit_micros, discount_percent FROM billing_terms WHERE org_id = $1", org_id
    )
    limit, discount = row or (0, Decimal(0))
    return BillingTerms(
        org_id=org_id,
        mode="postpaid" if limit else "prepaid",
        credit_limit=from_micros(limit),
        discount_percent=discount,
        currency=db.process.settings.currency,
    )


async def change(tx: Transaction, org_id: str, changes: TermsChange) -> None:
    """A discount is for what is accepted from now on. What exists keeps its price."""
    await ledger.lock(tx, org_id)
    tx.write(
        """INSERT INTO billing_terms AS t VALUES ($1, coalesce($2::bigint, 0), coalesce($3::numeric, 0))
           ON CONFLICT (org_id) DO UPDATE SET credit_limit_micros = coalesce($2, t.credit_limit_micros),
               discount_percent = coalesce($3, t.discount_percent)""",
        *(org_id, None if changes.credit_limit is None else to_micros(changes.credit_limit)),
        changes.discount_percent,
    )
    if changes.credit_limit is not None:
        tx.write("UPDATE accounts SET gained = true WHERE org_id = $1 AND kind = 'cash'", org_id)


async def price_for(db: Reader, org_id: str, list_price_micros: int) -> int:
    price: int = await db.value("SELECT discounted($1, $2)", list_price_micros, org_id)
    return price
