"""Asks Stripe about whatever is unfinished, so that nothing depends on a webhook's arrival."""

from contextlib import suppress
from datetime import timedelta

from gpuaas.server.kit.db import Database, Row
from gpuaas.server.kit.errors import Unavailable
from gpuaas.server.payments import minor_units, news, payments, refunds, stripe_api
from gpuaas.server.payments.checkout import FIRST_CHECK
from gpuaas.server.payments.stripe_api import OUR_REFUND, Declined, Event, Refund, Session

_SESSION_LIFETIME = timedelta(hours=25)
_LONGEST_PAUSE = timedelta(hours=1)
_LIST_EVERY, _LIST_OVERLAP = timedelta(minutes=5), timedelta(hours=1)


async def ask_stripe(db: Database) -> None:
    """While Stripe is away, each thing waits for its next turn."""
    with suppress(Unavailable, Declined):
        for payment in await _due(db, "payments"):
            await _check_payment(db, payment)
        for refund in await _due(db, "refunds"):
            await send_refund(db, refund["id"])
        await _list_events(db)


async def _due(db: Database, table: str) -> list[Row]:
    """The older it is, the less often."""
    return await db.rows(
        f"""UPDATE {table} SET check_at = $1::timestamptz + greatest($2, least($3, ($1 - created_at) / 4))
            WHERE id IN (SELECT id FROM {table} WHERE check_at <= $1 ORDER BY check_at LIMIT 100 FOR UPDATE SKIP LOCKED)
            RETURNING *""",
        *(db.now(), FIRST_CHECK, _LONGEST_PAUSE),
    )


async def _check_payment(db: Database, payment: Row) -> None:
    session = None
    if payment["session_id"]:
        # It is unknown to Stripe if the operator has changed accounts.
        with suppress(Declined):
            async with stripe_api.calling(db.process) as stripe:
                session = stripe_api.read(
                    Session, await stripe.checkout.sessions.retrieve_async(payment["session_id"])
                )
    async with db.transaction() as tx:
        if session:
            await news.of_session(tx, session)
        elif tx.now() > payment["created_at"] + _SESSION_LIFETIME and (
            row := await payments.lock(tx, "id", payment["id"])
        ):
            payments.move(tx, row, "expired")


async def send_refund(db: Database, refund_id: str) -> None:
    """Or find it again. Stripe forgets an idempotency key after a day, so its list is looked at first."""
    pending = f"{refunds.REFUNDS} WHERE r.id = $1 AND r.status = 'pending'"
    if not (refund := await db.row(pending, refund_id)):
        return
    try:
        outcome = await _sent_before(db, refund) or await _send(db, refund)
    except (Unavailable, Declined):
        # A refusal to list says nothing about the refund.
        return
    async with db.transaction() as tx:
        payment = await payments.lock(tx, "id", refund["payment_id"])
        assert payment
        if isinstance(outcome, Refund):
            await refunds.follow(tx, payment, outcome)
        elif unsent := await tx.row(f"{pending} AND stripe_id IS NULL", refund_id):
            refunds.fail(tx, payment, unsent, outcome.message)


async def _sent_before(db: Database, refund: Row) -> Refund | None:
    async with stripe_api.calling(db.process) as stripe:
        listed = await stripe.refunds.list_async(
            {"payment_intent": refund["payment_intent_id"], "limit": 100}
        )
        async for each in listed.auto_paging_iter():
            told = stripe_api.read(Refund, each)
            if told.id == refund["stripe_id"] or (told.metadata or {}).get(OUR_REFUND) == refund["id"]:
                return told
    if refund["stripe_id"]:
        raise Unavailable("Stripe does not list a refund that it has told of.")
    return None


async def _send(db: Database, refund: Row) -> Refund | Declined:
    try:
        async with stripe_api.calling(db.process) as stripe:
            made = await stripe.refunds.create_async(
                {
                    "payment_intent": refund["payment_intent_id"],
                    "amount": minor_units.to_minor(refund["amount_micros"], db.process.settings.currency),
                    "reason": "requested_by_customer",
                    "metadata": {OUR_REFUND: refund["id"]},
                },
                {"idempotency_key": refund["id"]},
            )
    except Declined as declined:
        return declined
    return stripe_api.read(Refund, made)


async def _list_events(db: Database) -> None:
    """For what no open payment or refund would lead to: a dispute, or a refund that fails after it has succeeded."""
    now = db.now()
    since = await db.value(
        "SELECT coalesce((SELECT listed_until FROM stripe_state), min(created_at)) FROM payments"
    )
    if not since or now < since + _LIST_EVERY:
        return
    async with stripe_api.calling(db.process) as stripe:
        listed = await stripe.events.list_async(
            {"types": news.TYPES, "created": {"gte": int((since - _LIST_OVERLAP).timestamp())}, "limit": 100}
        )
        async for each in listed.auto_paging_iter():
            await news.prepare(db, event := stripe_api.read(Event, each))
            async with db.transaction() as tx:
                await news.take(tx, event)
    await db.value(
        "INSERT INTO stripe_state VALUES (true, $1) ON CONFLICT (only_row) DO UPDATE SET listed_until = $1",
        now,
    )
