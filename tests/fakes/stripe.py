"""Stripe, as far as gpuaas uses it, on loopback. It refuses whatever it does not know.

Parameters are checked against the types in Stripe's library, which are generated from Stripe's specification.
"""

import copy
import hmac
import importlib
import json
import re
import secrets
import socket
import time
import typing
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import stripe
from starlette.requests import Request
from starlette.responses import JSONResponse

from gpuaas.server.kit.listeners import serving_http
from gpuaas.server.kit.settings import Settings
from tests.fakes.stripe_objects import make

KEY, WEBHOOK_SECRET = "sk_test_" + "k" * 24, "whsec_" + "w" * 32
_SPELLINGS = {"int": r"\d+", "bool": "true|false"}
_LEAST = {"usd": 50, "jpy": 50, "isk": 7000}


class Refusal(Exception):
    def __init__(self, message, status=400, kind="invalid_request_error"):
        super().__init__(message)
        self.status, self.kind = status, kind


def _nested(text):
    top = {}
    for name, value in parse_qsl(text, keep_blank_values=True, strict_parsing=bool(text)):
        *way, last = re.findall(r"[^\[\]]+", name)
        inner = top
        for step in way:
            inner = inner.setdefault(step, {})
        inner[last] = value
    return top


def _check(value, hint, module, name):
    """A form has only text and numbered keys, so each type is matched by its spelling."""
    text = repr(hint)
    if typing.is_typeddict(hint) or (isinstance(hint, type) and issubclass(hint, dict)):
        fields = hint.__annotations__
        required = {key for key, each in fields.items() if "NotRequired" not in repr(each)}
        if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
            raise Refusal(f"Unknown or missing parameter in {name}: {wrong}")
        for key, each in value.items():
            _check(each, fields[key], module, key)
    elif "List[" in text:
        inner = re.search(r"\w+Params\w+", text)
        for each in value.values():
            _check(each, getattr(module, inner[0]) if inner else str, module, name)
    elif isinstance(value, dict) and "Dict[str, str]" in text:
        if not all(isinstance(each, str) for each in value.values()):
            raise Refusal(f"Invalid metadata in {name}")
    elif isinstance(value, dict):
        inner = re.search(r"\w+Params\w+", text)
        if not inner:
            raise Refusal(f"Invalid hash in {name}")
        _check(value, getattr(module, inner[0]), module, name)
    elif "Literal[" in text:
        if value not in re.findall(r"\w+", text):
            raise Refusal(f"Invalid {name}: {value}")
    elif (kind := re.search(r"\b(int|bool)\b", text)) and not re.fullmatch(_SPELLINGS[kind[1]], value):
        raise Refusal(f"Invalid {name}: {value}")


def checked(params, module_name):
    module = importlib.import_module(f"stripe.params.{module_name}")
    name = module_name.rpartition(".")[2].title().replace("_", "")
    _check(params, getattr(module, name), module, "the request")
    return params


class FakeStripe:
    def __init__(self, now=time.time):
        self.objects, self.events, self.calls, self.faults = {}, [], [], []
        """Each of `faults` spoils one call: `refused`; `down`, which its key replays; or `lost` on the way back."""
        self.refund_status, self.decline_refunds = "succeeded", False
        self._now, self._replies = now, {}

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        try:
            body = await self._answer(request, (await request.body()).decode())
            response = JSONResponse(body)
        except Refusal as refusal:
            error = {"error": {"type": refusal.kind, "message": str(refusal)}}
            response = JSONResponse(error, refusal.status, {"Stripe-Should-Retry": "false"})
        await response(scope, receive, send)

    async def _answer(self, request, body):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            raise Refusal("Invalid API Key provided", 401)
        if request.headers.get("stripe-version") != stripe.api_version:
            raise Refusal("Invalid Stripe API version")
        route, key = f"{request.method} {request.url.path}", request.headers.get("idempotency-key")
        fault = self.faults.pop(0) if self.faults else None
        if fault == "refused":
            raise Refusal("This cannot be done now")
        if fault == "down" and key:
            self._replies.setdefault(key, ((route, body), None))
        if fault == "down" or self._replies.get(key) == ((route, body), None):
            raise Refusal("Something went wrong", 500, "api_error")
        self.calls.append(route)
        if request.method == "POST" and key in self._replies:
            if self._replies[key][0] != (route, body):
                raise Refusal("Keys can only be used with the same parameters", kind="idempotency_error")
            return self._replies[key][1]
        reply = copy.deepcopy(self._route(route, _nested(body or request.url.query)))
        if request.method == "POST" and key:
            self._replies[key] = (route, body), reply
        if fault == "lost":
            raise Refusal("Something went wrong", 500, "api_error")
        return reply

    def forget_idempotency_keys(self):
        self._replies.clear()

    def _route(self, route, params):
        match route:
            case "POST /v1/customers":
                return self._add("customer", **checked(params, "_customer_create_params"))
            case "POST /v1/billing_portal/sessions":
                self._get(checked(params, "billing_portal._session_create_params")["customer"])
                return self._add(
                    "billing_portal.session", url="https://billing.stripe.com/p/session/test", **params
                )
            case "POST /v1/checkout/sessions":
                return self._new_session(checked(params, "checkout._session_create_params"))
            case "POST /v1/refunds":
                return self._new_refund(checked(params, "_refund_create_params"))
            case "GET /v1/refunds":
                intent = checked(params, "_refund_list_params")["payment_intent"]
                return self._page(self.of("refund", payment_intent=intent), params, route)
            case "GET /v1/events":
                kinds, since = (
                    checked(params, "_event_list_params")["types"].values(),
                    int(params["created"]["gte"]),
                )
                return self._page(
                    [e for e in self.events if e["type"] in kinds and e["created"] >= since], params, route
                )
            case _ if route.startswith("GET /v1/checkout/sessions/") and not params:
                return self._get(route.rpartition("/")[2])
        raise Refusal(f"Unrecognized request URL ({route})", 404)

    def _page(self, oldest_first, params, route):
        """Shorter than was asked for, so that a caller must follow `has_more`."""
        items = oldest_first[::-1]
        start = (
            [each["id"] for each in items].index(params["starting_after"]) + 1
            if "starting_after" in params
            else 0
        )
        return {
            "object": "list",
            "data": items[start : start + 5],
            "has_more": len(items) > start + 5,
            "url": route[4:],
        }

    def _add(self, kind, **fields):
        made = make(kind, created=int(self._now()), **fields)
        return self.objects.setdefault(made["id"], made)

    def _get(self, id):
        if id not in self.objects:
            raise Refusal(f"No such object: '{id}'", 404)
        return self.objects[id]

    def of(self, kind, **fields):
        return [each for each in self.objects.values() if (fields | {"object": kind}).items() <= each.items()]

    def _new_session(self, params):
        [item] = params["line_items"].values()
        amount, currency = (
            int(item["price_data"]["unit_amount"]) * int(item["quantity"]),
            item["price_data"]["currency"],
        )
        if params["mode"] != "payment" or not re.match("https?://", params["success_url"]):
            raise Refusal("Only a payment with a success_url is known here")
        if not _LEAST[currency] <= amount <= 99_999_999 or (currency == "isk" and amount % 100):
            raise Refusal(f"The amount {amount} {currency} cannot be charged")
        kept = {name: params[name] for name in ("metadata", "success_url", "cancel_url")}
        session = self._add(
            "checkout.session", amount_total=amount, amount_subtotal=amount, currency=currency, **kept
        )
        url, customer = (
            f"https://checkout.stripe.com/c/pay/{session['id']}",
            self._get(params["customer"])["id"],
        )
        session |= {"url": url, "customer": customer, "expires_at": session["created"] + 86400}
        return session

    def _new_refund(self, params):
        [session] = self.of(
            "checkout.session", payment_intent=params["payment_intent"], payment_status="paid"
        )
        earlier = self.of("refund", payment_intent=params["payment_intent"])
        left = session["amount_total"] - sum(each["amount"] for each in earlier if each["status"] != "failed")
        if self.decline_refunds or not 0 < int(params["amount"]) <= left:
            raise Refusal("This charge cannot be refunded by that amount")
        fields = {"metadata": {}, **params, "amount": int(params["amount"])}
        refund = self._add("refund", **fields, currency=session["currency"], status=self.refund_status)
        self._happened("refund.created", refund)
        return refund

    def _happened(self, kind, about, **changes):
        about |= changes
        data = {"object": copy.deepcopy(about)}
        self.events.append(
            make("event", created=int(self._now()), type=kind, data=data, api_version=stripe.api_version)
        )
        return self.events[-1]

    def pay(self, session_id, *, delayed=False, **changes):
        session = self.objects[session_id]
        assert session["status"] == "open"
        done = {"status": "complete", "url": None, "payment_intent": f"pi_{secrets.token_hex(12)}"}
        done["payment_status"] = "unpaid" if delayed else "paid"
        return self._happened("checkout.session.completed", session, **done | changes)

    def settle(self, session_id, *, succeeded=True):
        session, outcome = self.objects[session_id], "succeeded" if succeeded else "failed"
        assert (session["status"], session["payment_status"]) == ("complete", "unpaid")
        status = "paid" if succeeded else "unpaid"
        return self._happened(f"checkout.session.async_payment_{outcome}", session, payment_status=status)

    def expire(self, session_id):
        assert self.objects[session_id]["status"] == "open"
        return self._happened(
            "checkout.session.expired", self.objects[session_id], status="expired", url=None
        )

    def refund_in_dashboard(self, session_id, amount):
        self._new_refund({"payment_intent": self.objects[session_id]["payment_intent"], "amount": amount})
        return self.events[-1]

    def fail_refund(self, refund):
        return self._happened(
            "refund.failed", refund, status="failed", failure_reason="expired_or_canceled_card"
        )

    def dispute(self, session_id, status):
        session = self.objects[session_id]
        about = {"payment_intent": session["payment_intent"], "currency": session["currency"]}
        if earlier := self.of("dispute", **about):
            step = "closed" if status in ("won", "lost", "warning_closed") else "updated"
            return self._happened(f"charge.dispute.{step}", earlier[0], status=status)
        made = self._add("dispute", amount=session["amount_total"], **about)
        return self._happened("charge.dispute.created", made, status=status)


def signed(event, secret=WEBHOOK_SECRET, age_seconds=0):
    """As Stripe posts it: indented, and signed over those very bytes."""
    body, at = json.dumps(event, indent=2).encode(), int(time.time()) - age_seconds
    signature = hmac.digest(secret.encode(), f"{at}.".encode() + body, "sha256").hex()
    headers = {
        "Stripe-Signature": f"t={at},v1={signature},v0=0",
        "Content-Type": "application/json; charset=utf-8",
    }
    return {"content": body, "headers": headers}


@asynccontextmanager
async def faking_stripe(now=time.time):
    fake = FakeStripe(now)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fake.settings = {
            "stripe_api_url": f"http://127.0.0.1:{listener.getsockname()[1]}",
            "stripe_secret_key": KEY,
            "stripe_webhook_secret": (WEBHOOK_SECRET,),
        }
        async with serving_http(fake, listener, Settings()):
            yield fake
