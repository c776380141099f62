import asyncio
import itertools

import pytest
import stripe as library

from gpuaas.server.payments import reconciling, stripe_api
from tests.fakes import stripe_objects
from tests.fakes.stripe import signed
from tests.rigs.cloud import Api
from tests.rigs.cookies import Browser
from tests.rigs.money import key, ledger, told
from tests.rigs.receivers import outbox_read

CHECKOUT = "payments/checkout-session"


async def test_one_webhook_delivered_20_times_at_once_credits_once(cloud, stripe, payer):
    session_id, other = await payer.begin("25.50"), await cloud.replica(**stripe.settings)
    assert (await payer.status(session_id), await payer.api.balance()) == ("initiated", 0)
    event = stripe.pay(session_id)
    twin = event | {"id": "evt_another_for_the_same_change"}
    deliveries = zip([cloud, other] * 20, [event] * 20 + [twin] * 20, strict=True)
    await asyncio.gather(
        *(Api(server).post("payments/webhook", **signed(each)) for server, each in deliveries)
    )

    assert await ledger(payer.api) == [("top_up", "25.50")]
    assert await payer.status(session_id) == "credited"
    assert await cloud.db.value("SELECT count(*) FROM stripe_events") == 2
    assert len(await cloud.admin.items("admin/audit-logs?action=payment.credited")) == 1
    assert "25.50 USD" in (await told(payer.api, "balance.credited"))[0]["title"]


async def test_a_completed_but_unpaid_session_credits_nothing_until_it_is_paid(stripe, payer):
    await payer.hear(stripe.pay(session_id := await payer.begin("10"), delayed=True))
    assert (await payer.status(session_id), await payer.api.balance()) == ("processing", 0)
    await payer.hear(stripe.settle(session_id))
    assert (await payer.status(session_id), await payer.api.balance()) == ("credited", 10)


async def test_events_in_any_order_give_one_outcome(stripe, payer):
    for succeeded, order in itertools.product((True, False), (1, -1)):
        session_id = await payer.begin("10")
        both = [stripe.pay(session_id, delayed=True), stripe.settle(session_id, succeeded=succeeded)]
        await payer.hear(*both[::order], *both)
        assert await payer.status(session_id) == ("credited" if succeeded else "failed")
    await payer.hear(stripe.expire(session_id := await payer.begin("10")))
    assert (await payer.status(session_id), await payer.api.balance()) == ("expired", 20)
    await outbox_read(payer.cloud)
    assert len(await told(payer.api, "payment.changed")) == 2


@pytest.mark.parametrize(
    "told_of", [{"amount_total": 999}, {"currency": "eur"}, {"payment_status": "no_payment_required"}]
)
async def test_a_wrong_amount_or_currency_credits_nothing_and_raises_an_alert(
    cloud, admin, stripe, payer, told_of
):
    event = stripe.pay(session_id := await payer.begin("10"), **told_of)
    await payer.hear(event, event | {"id": "evt_again"})
    [payment] = await admin.items("admin/payments/sessions?status=failed_reconcile")
    assert (payment["session_id"], await ledger(payer.api)) == (session_id, [])
    [entry] = await admin.items("admin/audit-logs?action=payment.reconcile_failed")
    [alert] = await told(admin, "payment.needs_attention")
    assert entry["target_id"] == payment["id"] and "we asked for 1000 USD" in alert["text"]


async def test_only_what_stripe_signed_just_now_is_believed(cloud, stripe, payer):
    event = stripe.pay(await payer.begin("10"), currency="USD")
    good = signed(event)
    for bad in (
        signed(event, secret="whsec_other"),
        signed(event, age_seconds=301),
        good | {"content": good["content"].replace(b"\n", b"")},
        good | {"headers": {"Content-Type": "application/json"}},
        good | {"headers": good["headers"] | {"Stripe-Signature": b"t=1,v1=\xe9"}},
    ):
        await Api(cloud).refused(400, "stripe_signature_invalid", "POST", "payments/webhook", **bad)
    elsewhere = stripe_objects.make(
        "checkout.session", payment_status="paid", amount_total=1000, currency="usd"
    )
    copied = elsewhere | {"metadata": event["data"]["object"]["metadata"]}
    for number, (kind, about) in enumerate(
        [("invoice.paid", {}), (event["type"], elsewhere), (event["type"], copied)]
    ):
        await payer.hear(event | {"id": f"evt_{number}", "type": kind, "data": {"object": about}})
    assert await payer.api.balance() == 0
    await payer.hear(event)
    assert await payer.api.balance() == 10


async def test_a_sweep_finds_what_no_webhook_told(cloud, stripe, payer):
    paid, delayed, expired, declined, still_open = [await payer.begin("10") for _ in range(5)]
    stripe.pay(paid)
    stripe.expire(expired)
    for session_id in (delayed, declined):
        stripe.pay(session_id, delayed=True)
    stripe.faults = ["down"]

    async def sweep(**interval):
        cloud.clock.advance(**interval)
        await reconciling.ask_stripe(cloud.db)
        return [await payer.status(each) for each in (paid, delayed, expired, declined, still_open)]

    await sweep(minutes=1)
    assert await sweep(minutes=1) == ["credited", "processing", "expired", "processing", "initiated"]
    stripe.settle(delayed)
    stripe.settle(declined, succeeded=False)
    stripe.dispute(paid, "needs_response")
    assert await sweep(days=3) == ["credited", "credited", "expired", "failed", "initiated"]
    assert sorted(await ledger(payer.api)) == [
        ("dispute", "-10.00"),
        ("top_up", "10.00"),
        ("top_up", "10.00"),
    ]


async def test_a_repeated_request_gives_one_session_even_if_stripes_answer_was_lost(cloud, stripe, payer):
    await payer.api.post("payments/customer-portal-session")
    stripe.faults = ["lost"]
    await payer.api.refused(503, "service_unavailable", "POST", CHECKOUT, {"amount": "10"}, key="k")
    replies = await asyncio.gather(*(payer.api.post(CHECKOUT, {"amount": "10"}, key="k") for _ in range(5)))
    [session] = stripe.of("checkout.session")
    assert {reply["url"] for reply in replies} == {session["url"]} and len(stripe.of("customer")) == 1
    await payer.api.refused(409, "idempotency_key_reused", "POST", CHECKOUT, {"amount": "20"}, key="k")
    assert (await cloud.http.get(session["success_url"])).is_success and await payer.api.balance() == 0

    stripe.faults = ["down"]
    await payer.api.refused(503, "service_unavailable", "POST", CHECKOUT, {"amount": "10"}, key="never made")
    cloud.clock.advance(hours=26)
    await reconciling.ask_stripe(cloud.db)
    assert [each["status"] for each in await payer.api.items("payments/sessions")] == ["expired", "initiated"]


async def test_bad_amounts_and_the_wrong_people_never_reach_stripe(cloud, stripe, payer):
    for amount in ("-10", "0", "9.99", "1000.01", "10.001", "1e30", "NaN", "ten", "1,000", None, True):
        await payer.api.refused(400, "validation_error", "POST", CHECKOUT, {"amount": amount}, key=key())
    await payer.api.refused(400, "validation_error", "POST", CHECKOUT, {"amount": "10"})
    lead = await cloud.new_member("lead", "admin")
    await lead.refused(403, "insufficient_permissions", "POST", CHECKOUT, {"amount": "10"}, key=key())
    await lead.refused(403, "insufficient_permissions", "POST", "payments/customer-portal-session")
    assert stripe.calls == [] == await cloud.admin.items("admin/payments/sessions")


@pytest.mark.parametrize(
    "sent",
    [
        pytest.param(sent, marks=pytest.mark.settings(currency=name))
        for name, sent in (("JPY", 500), ("ISK", 50000))
    ],
)
async def test_currencies_without_decimals_are_sent_as_stripe_counts_them(stripe, payer, sent):
    await payer.api.refused(400, "validation_error", "POST", CHECKOUT, {"amount": "500.50"}, key=key())
    session_id = await payer.top_up("500")
    assert (stripe.objects[session_id]["amount_total"], await payer.api.balance()) == (sent, 500)
    await payer.hear(stripe.refund_in_dashboard(session_id, sent // 5))
    assert await payer.api.balance() == 400


async def test_without_stripe_a_top_up_says_whom_to_ask(cloud, alice):
    refusal = await alice.refused(409, "payments_not_set_up", "POST", CHECKOUT, {"amount": "10"}, key=key())
    assert "Ask an admin" in refusal["message"] and await alice.items("payments/sessions") == []
    await Api(cloud).refused(
        400, "stripe_signature_invalid", "POST", "payments/webhook", **signed({}, secret="")
    )


async def test_the_fake_is_strict_and_its_objects_have_only_fields_of_stripes(cloud, stripe):
    price = {"currency": "usd", "unit_amount": 1000, "product_data": {"name": "x"}}
    async with stripe_api.calling(cloud.db.process) as api:
        good = {
            "mode": "payment",
            "success_url": "https://x",
            "cancel_url": "https://x",
            "metadata": {"a": "b"},
        }
        good |= {"customer": (await api.customers.create_async({"name": "x"})).id}
        good |= {"line_items": [{"quantity": 1, "price_data": price}]}
        await api.checkout.sessions.create_async(good, {"idempotency_key": "k"})
        with pytest.raises(library.IdempotencyError):
            await api.checkout.sessions.create_async(good | {"locale": "de"}, {"idempotency_key": "k"})
        prices = (
            price | {"unit_amount": 10.5},
            price | {"unit_amount": 49},
            price | {"product_data": {}, "x": 1},
        )
        for wrong in (
            {"amount": 1},
            {"submit_type": "now"},
            {"customer": "cus_other"},
            *({"line_items": [{"quantity": 1, "price_data": each}]} for each in prices),
        ):
            with pytest.raises(library.InvalidRequestError):
                await api.checkout.sessions.create_async(good | wrong)
    classes = (library.checkout.Session, library.Refund, library.Dispute, library.Event, library.Customer)
    for kind in (*classes, library.billing_portal.Session):
        assert stripe_objects.make(kind.OBJECT_NAME).keys() <= kind.__annotations__.keys()


async def test_a_payer_who_set_out_from_the_console_is_sent_back_to_it(cloud, stripe, payer):
    browser = await Browser(cloud).follow((await payer.api.post("auth/sign-in-links"))["path"])
    await browser.post(CHECKOUT, {"amount": "10"}, key=key())
    assert [each["success_url"] for each in stripe.of("checkout.session")] == [
        f"{cloud.url}/billing/payments"
    ]
