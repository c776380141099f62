"""What Stripe tells us, by webhook or when asked. An event is stored and acted on in one transaction."""

from typing import Any

import msgspec

from gpuaas.server.billing import meters
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.payments import disputes, payments, refunds
from gpuaas.server.payments.stripe_api import Dispute, Event, Refund, Session

_SESSION_FAILED = "checkout.session.async_payment_failed"
TYPES = [
    *(
        f"checkout.session.{step}"
        for step in ("completed", "async_payment_succeeded", "async_payment_failed", "expired")
    ),
    *(f"refund.{step}" for step in ("created", "updated", "failed")),
    *(
        f"charge.dispute.{step}"
        for step in ("created", "updated", "closed", "funds_withdrawn", "funds_reinstated")
    ),
]


async def prepare(db: Database, event: Event) -> None:
    """Before `take`. A withdrawal must know how much of its payment has been spent."""
    if event.type in TYPES and not event.type.startswith("checkout."):
        sql = """SELECT org_id FROM payments
                 WHERE payment_intent_id = $1 AND NOT EXISTS (SELECT FROM stripe_events WHERE id = $2)"""
        if org_id := await db.value(sql, event.data.object.get("payment_intent"), event.id):
            await meters.settle_sources(db, org_id)


async def take(tx: Transaction, event: Event) -> None:
    if event.type not in TYPES:
        return
    about = event.data.object
    await _lock_intent(tx, about.get("payment_intent"))
    if not await tx.value(
        "INSERT INTO stripe_events VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING true",
        *(event.id, event.type, about.get("payment_intent"), event, tx.now()),
    ):
        return
    if event.type.startswith("checkout."):
        await of_session(tx, msgspec.convert(about, Session), failed=event.type == _SESSION_FAILED)
    else:
        await _of_credited_payment(tx, event.type, about)


async def of_session(tx: Transaction, session: Session, *, failed: bool = False) -> None:
    await _lock_intent(tx, session.payment_intent)
    if await payments.follow_session(tx, session, failed=failed):
        # News of a refund or a dispute may have come before that of the payment.
        for kind, payload in await tx.rows(
            """SELECT type, payload FROM stripe_events WHERE payment_intent_id = $1 AND type NOT LIKE 'checkout.%'
               ORDER BY received_at""",
            session.payment_intent,
        ):
            await _of_credited_payment(tx, kind, payload["data"]["object"])


async def _of_credited_payment(tx: Transaction, kind: str, about: dict[str, Any]) -> None:
    payment = await payments.lock(tx, "payment_intent_id", about.get("payment_intent"))
    if not payment or payment["status"] != "credited":
        return
    if kind.startswith("refund."):
        await refunds.follow(tx, payment, msgspec.convert(about, Refund))
    else:
        await disputes.follow(tx, payment, msgspec.convert(about, Dispute))


async def _lock_intent(tx: Transaction, payment_intent_id: str | None) -> None:
    """Or a payment and its dispute that come together could each miss the other."""
    await tx.execute(
        "SELECT pg_advisory_xact_lock(hashtext('gpuaas payments'), hashtext($1))", payment_intent_id
    )
