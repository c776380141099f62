from typing import Annotated

from fastapi import Depends, Header, Request, Response
from fastapi.responses import PlainTextResponse

from gpuaas.server.billing.routes.payers import OrgId, PersonalOrgId
from gpuaas.server.identity import cookies, members, tenancy
from gpuaas.server.kit.access import Access, Caller, Role
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import PREFIX, KeyRule, Routes
from gpuaas.server.payments import checkout, news, payments, refunds, stripe_api
from gpuaas.wire.billing import Checkout, Payment, PaymentMethods, Portal, Receipt, Refund, Refunds
from gpuaas.wire.billing_requests import NewRefund, TopUp
from gpuaas.wire.money import to_micros
from gpuaas.wire.resources import Page

api = Routes("billing", Access.MANAGER)
public = Routes("billing", Access.PUBLIC)
admin = Routes("billing", Access.ADMIN)
ROUTES = [api, public, admin]
_RETURN_PATH = "auth/payment-done"


async def _payer(request: Request) -> tuple[Database, Caller, str]:
    """An admin of the org, and the page that Stripe sends them back to."""
    db, caller = request.app.state.db, request.scope["caller"]
    await members.require(db, caller.principal_id, members.Place(caller.org_id), Role.ADMIN)
    back = "billing/payments" if cookies.token_in(request.headers) else PREFIX[1:] + _RETURN_PATH
    return db, caller, db.process.settings.stripe_return_url or f"{request.base_url}{back}"


async def _session(
    request: Request, body: TopUp, idempotency_key: Annotated[str, Header(min_length=1, max_length=255)]
) -> stripe_api.Session:
    db, caller, return_url = await _payer(request)
    return await checkout.begin(db, caller, idempotency_key, to_micros(body.amount), return_url)


@api.change("POST", "payments/checkout-session", "payment.begin", 201, key=KeyRule.REQUIRED)
async def create_checkout_session(
    tx: Transaction, caller: Caller, session: Annotated[stripe_api.Session, Depends(_session)]
) -> Checkout:
    """Send the payer to `url`. The org is credited once Stripe says that it is paid. It needs an admin of the org."""
    await news.of_session(tx, session)
    payment = await payments.get(tx, (session.metadata or {})[stripe_api.OUR_PAYMENT], caller.org_id)
    tx.noted["amount"] = payment.amount
    return Checkout(**vars(payment), url=session.url)


async def _portal(request: Request) -> Portal:
    db, caller, return_url = await _payer(request)
    return Portal(org_id=caller.org_id, url=await checkout.portal_url(db, caller.org_id, return_url))


@api.change("POST", "payments/customer-portal-session", "payment.open_portal", 201)
async def create_portal_session(tx: Transaction, portal: Annotated[Portal, Depends(_portal)]) -> Portal:
    """A brief link to Stripe's page for the org's billing details. It needs an admin of the org."""
    return portal


@api.get("payments/methods", access=Access.VIEWER)
async def get_payment_methods(db: Reader, caller: Caller) -> PaymentMethods:
    """Whether the org can top up by card, and by how much at a time."""
    return await checkout.methods(db, caller.org_id)


@api.get("payments/sessions", access=Access.VIEWER)
async def list_payments(
    db: Reader, caller: Caller, paging: Paging, status: str | None = None
) -> Page[Payment]:
    """The org's, newest first. It needs a role in the org."""
    return await payments.list_payments(db, paging, await members.own_org(db, caller), status)


@api.get("payments/sessions/{id}", access=Access.VIEWER)
async def get_payment(db: Reader, caller: Caller, id: str) -> Payment:
    return await payments.get(db, id, await members.own_org(db, caller))


@api.get("payments/refunds", access=Access.VIEWER)
async def list_refunds(db: Reader, caller: Caller, paging: Paging) -> Page[Refund]:
    return await refunds.list_refunds(db, paging, await members.own_org(db, caller))


async def _signed_event(
    request: Request, stripe_signature: Annotated[str, Header()] = ""
) -> stripe_api.Event:
    event = stripe_api.verify(request.app.state.db.process, await request.body(), stripe_signature)
    await news.prepare(request.app.state.db, event)
    return event


@public.change("POST", "payments/webhook", "payment.hear", key=KeyRule.EXEMPT)
async def take_stripe_event(
    tx: Transaction, event: Annotated[stripe_api.Event, Depends(_signed_event)]
) -> Receipt:
    """For Stripe. An event may come many times, and in any order."""
    await news.take(tx, event)
    tx.noted["type"] = event.type
    return Receipt(id=event.id)


@public.get(_RETURN_PATH, "text/plain")
async def payment_done(db: Reader) -> Response:
    """Where Stripe sends a payer back to. Coming here proves nothing, and changes nothing."""
    return PlainTextResponse(
        "You can close this page. A payment shows in `gpuaas billing balance` once it is confirmed."
    )


@admin.get("admin/payments/sessions")
async def list_all_payments(
    db: Reader, paging: Paging, status: str | None = None, org: str | None = None
) -> Page[Payment]:
    return await payments.list_payments(db, paging, org and (await tenancy.get_org(db, org, None)).id, status)


@admin.get("admin/payments/refunds")
async def list_all_refunds(db: Reader, paging: Paging) -> Page[Refund]:
    return await refunds.list_refunds(db, paging, None)


@admin.change("POST", "admin/orgs/{id}/refunds", "payment.refund", 201, key=KeyRule.REQUIRED)
async def refund_org(tx: Transaction, org_id: OrgId, body: NewRefund) -> Refunds:
    """At most what was paid by card and is unspent: to the card within the refund window, and as credit after it."""
    return await refunds.ask(tx, org_id, body)


@admin.change("POST", "admin/users/{id}/refunds", "payment.refund", 201, key=KeyRule.REQUIRED)
async def refund_user(tx: Transaction, org_id: PersonalOrgId, body: NewRefund) -> Refunds:
    """The same, for the user's personal org."""
    return await refunds.ask(tx, org_id, body)
