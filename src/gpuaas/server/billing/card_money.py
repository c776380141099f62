"""The books' side of card payments. What is left of each is tracked, since only that can go back to its card.

The caller has locked the books.
"""

from gpuaas.server.billing import funds, grants, ledger
from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.ids import new_id

_PROCESSOR = "card_processor"


def pay_in(tx: Transaction, org_id: str, payment_id: str, micros: int) -> None:
    """Any debt is paid first."""
    tx.write(
        "INSERT INTO lots VALUES ($1, $2, 'payment', $3, $3, '', NULL, $4, $5)",
        *(payment_id, org_id, micros, id := new_id(), tx.now()),
    )
    details = {"payment_id": payment_id}
    ledger.post(
        tx, org_id, "top_up", "Card payment", cash=micros, other_side=_PROCESSOR, details=details, id=id
    )


async def unspent(tx: Transaction, org_id: str) -> dict[str, int]:
    """By payment, newest first. Running charges and holds count as spent, and a credit limit is not money."""
    now = await funds.live(tx, org_id)
    rows = await tx.rows(
        "SELECT id, left_micros FROM lots WHERE org_id = $1 AND kind = 'payment' AND left_micros > 0 ORDER BY id DESC",
        org_id,
    )
    free, found = max(0, now.balance - now.held), {}
    for payment_id, left in rows:
        found[payment_id] = min(left, free)
        free -= found[payment_id]
    return found


async def pay_out(
    tx: Transaction, org_id: str, payment_id: str, micros: int, kind: str, description: str
) -> str:
    """A bank can take more than is left, and the org is then in debt."""
    top_up = await _draw(tx, payment_id, micros, id := new_id())
    return ledger.post(
        tx, org_id, kind, description, cash=-micros, other_side=_PROCESSOR, corrects_id=top_up, id=id
    )


async def keep_as_credit(tx: Transaction, org_id: str, payment_id: str, micros: int, description: str) -> str:
    """It stays in the balance, as a grant that does not expire."""
    top_up = await _draw(tx, payment_id, micros, id := new_id())
    ledger.post(
        tx, org_id, "refund_as_credit", description, cash=-micros, granted=micros, corrects_id=top_up, id=id
    )
    await grants.add_lot(tx, org_id, micros, description, None, id)
    return id


def put_back(
    tx: Transaction, org_id: str, micros: int, kind: str, description: str, corrects_id: str
) -> None:
    """Only what was unspent when it was paid out can go to a card again."""
    tx.write("SELECT restore_lots($1, 0)", corrects_id)
    ledger.post(tx, org_id, kind, description, cash=micros, other_side=_PROCESSOR, corrects_id=corrects_id)


async def _draw(tx: Transaction, payment_id: str, micros: int, transaction_id: str) -> str:
    """Gives the transaction that paid it in."""
    top_up: str = await tx.value(
        """WITH noted AS (INSERT INTO lot_draws SELECT $3, id, 0, least(left_micros, $2) FROM lots WHERE id = $1)
           UPDATE lots SET left_micros = greatest(0, left_micros - $2) WHERE id = $1 RETURNING transaction_id""",
        *(payment_id, micros, transaction_id),
    )
    return top_up
