"""Disputed money is out of the balance for as long as the bank has it. An inquiry moves none."""

from gpuaas.server.billing import card_money
from gpuaas.server.kit.db import Row, Transaction
from gpuaas.server.payments import minor_units, payments
from gpuaas.server.payments.stripe_api import Dispute

# In the order in which they can follow each other, so that late news changes nothing. A loss can become a win.
_STATUSES = (
    *("warning_needs_response", "warning_under_review", "warning_closed", "prevented"),
    *("needs_response", "under_review", "lost", "appeal_needs_response", "appeal_under_review", "won"),
)
_WITHDRAWN = _STATUSES[4:-1]


async def follow(tx: Transaction, payment: Row, told: Dispute) -> None:
    before = await tx.row("SELECT * FROM disputes WHERE stripe_id = $1", told.id)
    if told.status not in _STATUSES or (
        before and _STATUSES.index(told.status) <= _STATUSES.index(before["status"])
    ):
        return
    micros, transaction_id = (before["withdrawn_micros"], before["transaction_id"]) if before else (0, None)
    place, currency = (tx, payment["org_id"], payment["id"]), tx.process.settings.currency
    if told.status in _WITHDRAWN and not micros:
        # A bank may name more than was paid, when rates of exchange have moved.
        named = minor_units.to_micros(told.amount, currency) if told.currency.upper() == currency else 0
        micros = min(named or payment["amount_micros"], payment["amount_micros"])
        transaction_id = await card_money.pay_out(*place, micros, "dispute", "A card payment is disputed")
        payments.announce(
            tx, payment, "payments.disputed", micros, f"The bank gives the reason: {told.reason}."
        )
    elif told.status not in _WITHDRAWN and micros and transaction_id:
        card_money.put_back(
            tx, payment["org_id"], micros, "dispute_reversal", "A dispute was won", transaction_id
        )
        payments.announce(tx, payment, "payments.dispute_reversed", micros, "The bank has returned it.")
        micros = 0
    tx.write(
        """INSERT INTO disputes VALUES ($1, $2, $3, $4, $5)
           ON CONFLICT (stripe_id) DO UPDATE SET status = $3, withdrawn_micros = $4, transaction_id = $5""",
        *(told.id, payment["id"], told.status, micros, transaction_id),
    )
