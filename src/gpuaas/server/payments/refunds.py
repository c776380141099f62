"""A refund leaves the balance when it is asked for, so it cannot be spent on its way. If it fails, it comes back."""

from datetime import timedelta

from gpuaas.server.billing import card_money, ledger
from gpuaas.server.kit import jobs
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.payments import minor_units, payments, stripe_api
from gpuaas.server.payments.checkout import FIRST_CHECK
from gpuaas.server.policy import keys, values
from gpuaas.wire.billing import Refund, Refunds
from gpuaas.wire.billing_requests import NewRefund
from gpuaas.wire.money import from_micros, to_micros
from gpuaas.wire.resources import Page

SEND_JOB = "payments.send_refund"
REFUNDS = "SELECT r.*, p.org_id, p.payment_intent_id FROM refunds r JOIN payments p ON p.id = r.payment_id"


async def ask(tx: Transaction, org_id: str, new: NewRefund) -> Refunds:
    currency, wanted = tx.process.settings.currency, to_micros(new.amount)
    minor_units.to_minor(wanted, currency)
    if new.payment_id:
        await payments.get(tx, new.payment_id, org_id)
    await ledger.lock(tx, org_id)
    refundable = await _refundable(tx, org_id, new.payment_id)
    if wanted > (most := sum(micros for _, micros in refundable)):
        raise Conflict(
            "refund_too_large",
            f"Only {from_micros(most)} {currency} was paid by card and is unspent. Refund that much at most.",
            refundable=from_micros(most),
        )
    window = timedelta(days=(await values.current(tx)).get(keys.REFUND_WINDOW, org_id))
    made = []
    for payment, micros in refundable:
        if part := min(micros, wanted):
            wanted -= part
            to_card = tx.now() < payment["credited_at"] + window
            made.append(await _store(tx, payment, part, new.reason, to_card=to_card))
            if to_card:
                stripe_api.require_set_up(tx.process)
                await jobs.enqueue(tx, SEND_JOB, made[-1]["id"])
    items = [_present(tx, row) for row in made]
    return Refunds(
        id=items[0].id,
        org_id=org_id,
        amount=from_micros(to_micros(new.amount)),
        currency=currency,
        items=items,
    )


async def _refundable(tx: Transaction, org_id: str, only: str | None) -> list[tuple[Row, int]]:
    unspent, step = (
        await card_money.unspent(tx, org_id),
        minor_units.step_micros(tx.process.settings.currency),
    )
    rows = await tx.rows(
        f"{payments.PAYMENTS} WHERE id = ANY($1) AND id = coalesce($2, id) ORDER BY id DESC",
        list(unspent),
        only,
    )
    found = []
    for row in rows:
        micros = min(
            unspent[row["id"]], row["amount_micros"] - row["refunded_micros"] - row["disputed_micros"]
        )
        found.append((row, max(0, micros) // step * step))
    return found


async def _store(tx: Transaction, payment: Row, micros: int, reason: str, *, to_card: bool) -> Row:
    place = (tx, payment["org_id"], payment["id"], micros)
    if to_card:
        transaction_id = await card_money.pay_out(*place, "refund", f"Refund to the card: {reason}")
    else:
        transaction_id = await card_money.keep_as_credit(
            *place, f"{from_micros(micros)} refunded as credit: {reason}"
        )
    tx.write(
        """INSERT INTO refunds
               (id, payment_id, amount_micros, method, status, reason, transaction_id, check_at, created_at)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)""",
        *(refund_id := new_id(), payment["id"], micros),
        *(("card", "pending") if to_card else ("credit", "succeeded")),
        *(reason, transaction_id, tx.now() + FIRST_CHECK if to_card else None, tx.now()),
    )
    way = "It goes back to the card." if to_card else "The refund window has passed, so it stays as credit."
    payments.announce(tx, payment, "payments.refunded", micros, way)
    return await tx.one(f"{REFUNDS} WHERE r.id = $1", refund_id)


async def follow(tx: Transaction, payment: Row, told: stripe_api.Refund) -> None:
    """One that was made in Stripe's dashboard leaves the balance too, as does one that we had given up."""
    ours = id_or_none((told.metadata or {}).get(stripe_api.OUR_REFUND, ""))
    refund = await tx.row(
        f"""{REFUNDS} WHERE payment_id = $1
            AND (stripe_id = $2 OR r.id = $3 AND stripe_id IS NULL AND r.status = 'pending')""",
        payment["id"],
        told.id,
        ours,
    )
    if not refund:
        micros = minor_units.to_micros(told.amount, tx.process.settings.currency)
        refund = await _store(tx, payment, micros, "made at Stripe", to_card=True)
    tx.write("UPDATE refunds SET stripe_id = $2 WHERE id = $1", refund["id"], told.id)
    if told.status in ("failed", "canceled"):
        fail(tx, payment, refund, f"Stripe says: {told.failure_reason or told.status}.")
    elif told.status == "succeeded" and refund["status"] == "pending":
        tx.write("UPDATE refunds SET status = 'succeeded', check_at = NULL WHERE id = $1", refund["id"])


def fail(tx: Transaction, payment: Row, refund: Row, failure: str) -> None:
    """A failure is final, and can follow a success."""
    if refund["status"] != "failed":
        tx.write(
            "UPDATE refunds SET status = 'failed', failure = $2, check_at = NULL WHERE id = $1",
            refund["id"],
            failure,
        )
        micros, undone = refund["amount_micros"], refund["transaction_id"]
        card_money.put_back(tx, payment["org_id"], micros, "refund_reversal", "A refund failed", undone)
        payments.announce(tx, payment, "payments.refund_failed", micros, failure)


async def list_refunds(db: Reader, paging: PageRequest, org_id: str | None) -> Page[Refund]:
    rows = await db.rows(
        f"{REFUNDS} WHERE org_id = coalesce($1, org_id) AND r.id < $2 ORDER BY r.id DESC LIMIT $3",
        *(org_id, paging.before_id, paging.limit),
    )
    return paging.page(rows, lambda row: _present(db, row))


def _present(db: Reader, row: Row) -> Refund:
    as_stored = ("id", "org_id", "payment_id", "method", "status", "reason", "failure", "created_at")
    return Refund(
        **{name: row[name] for name in as_stored},
        amount=from_micros(row["amount_micros"]),
        currency=db.process.settings.currency,
    )
