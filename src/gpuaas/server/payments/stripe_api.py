"""Stripe's library, loaded on first use, and the fields of its objects that we read."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import structlog
from msgspec import Struct

from gpuaas.server.kit.db import Process
from gpuaas.server.kit.errors import Conflict, Invalid, Unavailable

if TYPE_CHECKING:
    from stripe import StripeObject
    from stripe._v1_services import V1Services

log = structlog.get_logger()
T = TypeVar("T")
OUR_PAYMENT, OUR_REFUND = "gpuaas_payment", "gpuaas_refund"
"""Keys of metadata, which a payer cannot set."""
_TOLERANCE_SECONDS = 300


class Session(Struct, frozen=True):
    id: str
    status: str | None
    payment_status: str
    amount_total: int | None
    currency: str | None
    payment_intent: str | None
    metadata: dict[str, str] | None
    url: str | None = None


class Refund(Struct, frozen=True):
    id: str
    status: str | None
    amount: int
    payment_intent: str | None
    metadata: dict[str, str] | None
    failure_reason: str | None = None


class Dispute(Struct, frozen=True):
    id: str
    status: str
    amount: int
    currency: str
    payment_intent: str | None
    reason: str


class _Data(Struct, frozen=True):
    object: dict[str, Any]


class Event(Struct, frozen=True):
    id: str
    type: str
    created: int
    data: _Data


class Declined(Conflict):
    """Stripe has understood, and said no. Asking again would not help."""


def read(kind: type[T], answer: "StripeObject") -> T:
    return msgspec.json.decode(str(answer), type=kind)


def require_set_up(process: Process) -> None:
    if not process.settings.stripe_secret_key:
        raise Conflict("payments_not_set_up", "This cloud takes no cards. Ask an admin for credit.")


@asynccontextmanager
async def calling(process: Process) -> AsyncIterator["V1Services"]:
    """Hold no transaction."""
    require_set_up(process)
    import stripe

    settings, http = process.settings, stripe.HTTPXClient(timeout=10)
    stripe.enable_telemetry = False
    try:
        yield stripe.StripeClient(
            settings.stripe_secret_key,
            base_addresses={"api": settings.stripe_api_url},
            http_client=http,
            max_network_retries=1,
        ).v1
    except stripe.StripeError as error:
        log.warning("a call to Stripe failed", error=repr(error), status=error.http_status)
        if isinstance(error, stripe.InvalidRequestError | stripe.CardError) and error.http_status != 409:
            raise Declined("payment_declined", f"Stripe refused: {error.user_message}") from None
        raise Unavailable(
            "Stripe is not answering, or refuses our key. Try again, or tell the operator."
        ) from None
    finally:
        await http.close_async()  # type: ignore[no-untyped-call]


def verify(process: Process, body: bytes, signature: str) -> Event:
    """Any of the secrets will do, so that one can be replaced without a gap."""
    for secret in process.settings.stripe_webhook_secret if signature.isascii() else ():
        import stripe

        try:
            stripe.WebhookSignature.verify_header(body, signature, secret, _TOLERANCE_SECONDS)
            return msgspec.json.decode(body, type=Event)
        except stripe.SignatureVerificationError:
            continue
        except msgspec.DecodeError:
            raise Invalid(
                "This is not a snapshot event. Send those to this endpoint.", code="invalid_request"
            ) from None
    raise Invalid(
        "The Stripe-Signature does not match, or is over five minutes old. Check stripe_webhook_secret.",
        code="stripe_signature_invalid",
    )
