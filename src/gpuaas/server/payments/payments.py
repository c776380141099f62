"""A top-up's life. News of it may come twice and in any order, so each state says which ones it can follow."""

from gpuaas.server.billing import card_money, ledger
from gpuaas.server.kit import audit, events
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Invalid, NotFound
from gpuaas.server.kit.ids import id_or_none
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.payments import minor_units
from gpuaas.server.payments.stripe_api import OUR_PAYMENT, Session
from gpuaas.wire.billing import Payment
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page

_OPEN = ("initiated", "processing")
# Money that has been paid is never ignored, whatever was said before.
_FOLLOWS = {
    "initiated": (),
    "processing": ("initiated",),
    "expired": ("initiated",),
    "failed": _OPEN,
    "credited": (*_OPEN, "expired", "failed"),
    "failed_reconcile": (*_OPEN, "expired", "failed"),
}
_EVENTS = {"failed": "payments.failed", "failed_reconcile": "payments.reconcile_failed"}
PAYMENTS = """
    SELECT p.*, (SELECT name FROM orgs WHERE id = p.org_id) AS org_name,
        (SELECT coalesce(sum(amount_micros), 0)::bigint FROM refunds
         WHERE payment_id = p.id AND status <> 'failed' AND method = 'card') AS refunded_micros,
        (SELECT coalesce(sum(amount_micros), 0)::bigint FROM refunds
         WHERE payment_id = p.id AND method = 'credit') AS kept_micros,
        (SELECT coalesce(sum(withdrawn_micros), 0)::bigint FROM disputes WHERE payment_id = p.id) AS disputed_micros
    FROM payments p"""


async def lock(tx: Transaction, column: str, value: str | None) -> Row | None:
    """By its org's books, which cover all of an org's payments, refunds and disputes."""
    if org_id := await tx.value(f"SELECT org_id FROM payments WHERE {column} = $1", value):
        await ledger.lock(tx, org_id)
        return await tx.row(f"{PAYMENTS} WHERE {column} = $1", value)
    return None


async def follow_session(tx: Transaction, session: Session, *, failed: bool = False) -> bool:
    """Whether this credited it. A session that is not one of ours is left alone."""
    payment = await lock(tx, "id", id_or_none((session.metadata or {}).get(OUR_PAYMENT, "")))
    if not payment or payment["session_id"] not in (None, session.id):
        return False
    tx.write(
        "UPDATE payments SET session_id = $2, payment_intent_id = coalesce(payment_intent_id, $3) WHERE id = $1",
        *(payment["id"], session.id, session.payment_intent),
    )
    if session.payment_status != "unpaid":
        if fault := _mismatch(tx, payment, session):
            move(tx, payment, "failed_reconcile", fault)
            return False
        return move(tx, payment, "credited")
    if failed:
        move(tx, payment, "failed", "The bank declined it. Nothing was credited.")
    elif session.status in ("complete", "expired"):
        move(tx, payment, "processing" if session.status == "complete" else "expired")
    return False


def _mismatch(db: Reader, payment: Row, session: Session) -> str | None:
    currency = db.process.settings.currency
    asked = ("paid", minor_units.to_minor(payment["amount_micros"], currency), currency)
    told = (session.payment_status, session.amount_total, (session.currency or "").upper())
    return (
        None
        if asked == told
        else "Stripe says {} {} {}, and we asked for {} {} (in minor units).".format(*told, *asked[1:])
    )


def move(tx: Transaction, payment: Row, status: str, reason: str | None = None) -> bool:
    if payment["status"] not in _FOLLOWS[status]:
        return False
    tx.write(
        """UPDATE payments SET status = $2, reason = $3, check_at = CASE WHEN $2 = 'processing' THEN check_at END,
               credited_at = CASE WHEN $2 = 'credited' THEN $4::timestamptz END WHERE id = $1""",
        *(payment["id"], status, reason, tx.now()),
    )
    if status == "credited":
        _credit(tx, payment)
    elif reason:
        announce(tx, payment, _EVENTS[status], payment["amount_micros"], reason)
    return True


def _credit(tx: Transaction, payment: Row) -> None:
    org_id, micros = payment["org_id"], payment["amount_micros"]
    card_money.pay_in(tx, org_id, payment["id"], micros)
    ledger.announce_credit(tx, org_id, micros)
    audit.record(
        tx, "payment.credited", payment["id"], details={"amount": from_micros(micros)}, org_id=org_id
    )


def announce(tx: Transaction, payment: Row, event_type: str, micros: int, reason: str) -> None:
    told = {"amount": from_micros(micros), "reason": reason}
    # What an admin asks for has its request's entry.
    if not tx.actor_id:
        audit.record(
            tx,
            event_type.replace("payments.", "payment."),
            payment["id"],
            details=told,
            org_id=payment["org_id"],
        )
    events.emit(tx, event_type, payment["id"], org_id=payment["org_id"], project_id=None, **told)


async def get(db: Reader, payment_id: str, org_id: str | None) -> Payment:
    sql = f"{PAYMENTS} WHERE id = $1 AND org_id = coalesce($2, org_id)"
    if row := await db.row(sql, id_or_none(payment_id), org_id):
        return _present(db, row)
    raise NotFound("payment", payment_id, "`gpuaas billing payments` shows the org's.")


async def list_payments(
    db: Reader, paging: PageRequest, org_id: str | None, status: str | None
) -> Page[Payment]:
    if status and (status := status.lower()) not in _FOLLOWS:
        raise Invalid(f"status: must be one of {', '.join(_FOLLOWS)}.")
    rows = await db.rows(
        f"""{PAYMENTS} WHERE {"org_id = $1" if org_id else "$1::uuid IS NULL"} AND status = coalesce($2, status)
            AND id < $3 ORDER BY id DESC LIMIT $4""",
        *(org_id, status or None, paging.before_id, paging.limit),
    )
    return paging.page(rows, lambda row: _present(db, row))


def _present(db: Reader, row: Row) -> Payment:
    as_stored = (
        "id",
        "org_id",
        "org_name",
        "status",
        "reason",
        "session_id",
        "payment_intent_id",
        "created_at",
        "credited_at",
    )
    return Payment(
        **{name: row[name] for name in as_stored},
        amount=from_micros(row["amount_micros"]),
        refunded=from_micros(row["refunded_micros"]),
        kept_as_credit=from_micros(row["kept_micros"]),
        disputed=from_micros(row["disputed_micros"]),
        created_by=row["principal_id"],
        currency=db.process.settings.currency,
    )
