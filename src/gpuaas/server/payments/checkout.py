"""Sends a payer to Stripe. The payment is stored before Stripe hears of it, so no news of it can come too early."""

import hashlib
from datetime import timedelta

from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid
from gpuaas.server.kit.ids import new_id
from gpuaas.server.payments import minor_units, stripe_api
from gpuaas.server.payments.stripe_api import OUR_PAYMENT, Session
from gpuaas.server.policy import keys, values
from gpuaas.wire.billing import PaymentMethods
from gpuaas.wire.money import from_micros

FIRST_CHECK = timedelta(minutes=1)
_KEY_LIFETIME = timedelta(hours=24)


async def methods(db: Reader, org_id: str) -> PaymentMethods:
    policies = await values.current(db)
    return PaymentMethods(
        card=bool(db.process.settings.stripe_secret_key),
        minimum_deposit=from_micros(policies.get(keys.MINIMUM_DEPOSIT, org_id)),
        maximum_deposit=from_micros(policies.get(keys.MAXIMUM_DEPOSIT, org_id)),
        currency=db.process.settings.currency,
    )


async def begin(db: Database, caller: Caller, key: str, micros: int, return_url: str) -> Session:
    """A repeat under the same key gives the same session."""
    stripe_api.require_set_up(db.process)
    currency = db.process.settings.currency
    async with db.transaction() as tx:
        payment = await _intend(tx, caller, key, micros)
    customer = await customer_of(db, caller.org_id)
    async with stripe_api.calling(db.process) as stripe:
        if payment["session_id"]:
            return stripe_api.read(
                Session, await stripe.checkout.sessions.retrieve_async(payment["session_id"])
            )
        made = await stripe.checkout.sessions.create_async(
            {
                "mode": "payment",
                "customer": customer,
                "line_items": [
                    {
                        "quantity": 1,
                        "price_data": {
                            "currency": currency.lower(),
                            "unit_amount": minor_units.to_minor(micros, currency),
                            "product_data": {"name": "GPU cloud credit"},
                        },
                    }
                ],
                # Another currency would never match.
                "adaptive_pricing": {"enabled": False},
                "metadata": {OUR_PAYMENT: payment["id"]},
                "payment_intent_data": {"metadata": {OUR_PAYMENT: payment["id"]}},
                "success_url": return_url,
                "cancel_url": return_url,
            },
            {"idempotency_key": payment["id"]},
        )
    return stripe_api.read(Session, made)


async def _intend(tx: Transaction, caller: Caller, key: str, micros: int) -> Row:
    request_key = hashlib.sha256(f"{caller.principal_id} {caller.project_id} {key}".encode()).digest()
    await tx.execute(
        "SELECT pg_advisory_xact_lock(hashtext('gpuaas checkout'), hashtext($1))", request_key.hex()
    )
    sql = "SELECT * FROM payments WHERE request_key = $1 AND created_at > $2"
    if earlier := await tx.row(sql, request_key, tx.now() - _KEY_LIFETIME):
        if earlier["amount_micros"] != micros:
            raise Conflict(
                "idempotency_key_reused", "This Idempotency-Key was used for another amount. Use a new one."
            )
        return earlier
    currency, policies = tx.process.settings.currency, await values.current(tx)
    least, most = (policies.get(each, caller.org_id) for each in (keys.MINIMUM_DEPOSIT, keys.MAXIMUM_DEPOSIT))
    if not least <= micros <= most:
        raise Invalid(f"amount: a top-up is from {from_micros(least)} to {from_micros(most)} {currency}.")
    minor_units.to_minor(micros, currency)
    return await tx.one(
        """INSERT INTO payments (id, org_id, principal_id, request_key, amount_micros, status, check_at, created_at)
           VALUES ($1, $2, $3, $4, $5, 'initiated', $6, $7) RETURNING *""",
        *(
            new_id(),
            caller.org_id,
            caller.principal_id,
            request_key,
            micros,
            tx.now() + FIRST_CHECK,
            tx.now(),
        ),
    )


async def customer_of(db: Database, org_id: str) -> str:
    """Two first requests at once may each make one. The first to be stored is the org's."""
    name, customer_id = await db.one(
        "SELECT name, (SELECT customer_id FROM stripe_customers WHERE org_id = $1) FROM orgs WHERE id = $1",
        org_id,
    )
    if not customer_id:
        async with stripe_api.calling(db.process) as stripe:
            made = await stripe.customers.create_async({"name": name, "metadata": {"gpuaas_org": org_id}})
        customer_id = await db.value(
            """INSERT INTO stripe_customers AS c VALUES ($1, $2)
               ON CONFLICT (org_id) DO UPDATE SET customer_id = c.customer_id RETURNING customer_id""",
            *(org_id, made.id),
        )
    return str(customer_id)


async def portal_url(db: Database, org_id: str, return_url: str) -> str:
    customer = await customer_of(db, org_id)
    async with stripe_api.calling(db.process) as stripe:
        made = await stripe.billing_portal.sessions.create_async(
            {"customer": customer, "return_url": return_url}
        )
    return made.url
