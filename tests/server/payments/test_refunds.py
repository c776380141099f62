import asyncio
import itertools

import pytest

from gpuaas.server.payments import reconciling
from tests.rigs.cloud import until
from tests.rigs.money import key, ledger, told


async def refundable(payer):
    reply = await payer.refund("1000")
    assert reply.json()["code"] == "refund_too_large"
    return reply.json()["details"]["refundable"]


async def test_a_refund_is_at_most_what_was_paid_and_is_unspent(cloud, node, admin, stripe, payer):
    assert await refundable(payer) == "0.00"
    for amount in ("10", "20"):
        await payer.top_up(amount)
    await cloud.credit(payer.api, "3.60")
    await admin.ok("PATCH", f"admin/orgs/{payer.org_id}/terms", {"credit_limit": "500"})
    assert await refundable(payer) == "30.00"
    job = await payer.api.allocate()
    cloud.clock.advance(hours=2, seconds=5)
    assert await refundable(payer) == "26.39"
    await payer.api.release(job)
    await cloud.credit(payer.api, "50")
    assert await refundable(payer) == "26.39"

    replies = await asyncio.gather(*(payer.refund("25") for _ in range(5)))
    assert sorted(reply.status_code for reply in replies) == [201, 409, 409, 409, 409]
    await until(payer.refund_statuses, ["succeeded"] * 2)
    assert sorted(each["amount"] for each in stripe.of("refund")) == [500, 2000]
    await payer.hear(*stripe.events)
    assert (str(await payer.api.balance()), await refundable(payer)) == ("51.395", "1.39")
    assert (await payer.refund("0.001")).status_code == 400


async def test_after_the_window_it_stays_as_credit_and_is_never_counted_twice(cloud, stripe, payer):
    await payer.top_up("10")
    await cloud.pass_time(days=30)
    await payer.top_up("15")
    parts = (await payer.refund("20")).json()["items"]
    assert [(each["method"], each["amount"]) for each in parts] == [("card", "15.00"), ("credit", "5.00")]
    await until(payer.refund_statuses, ["succeeded"] * 2)
    assert [each["amount"] for each in stripe.of("refund")] == [1500]
    assert (await payer.api.balance(), await refundable(payer)) == (10, "5.00")


async def test_a_refund_that_fails_later_is_reversed_by_an_entry_that_names_it(admin, stripe, payer):
    await payer.top_up("10")
    await payer.refund("10")
    await until(payer.refund_statuses, ["succeeded"])
    failed = stripe.fail_refund(stripe.of("refund")[0])
    await payer.hear(failed, failed | {"id": "evt_again"}, *stripe.events)

    reversal, refund, top_up = await payer.api.items("billing/ledger")
    assert (reversal["amount"], reversal["corrects_id"], refund["corrects_id"]) == (
        "10.00",
        refund["id"],
        top_up["id"],
    )
    assert (await payer.refund_statuses(), await refundable(payer)) == (["failed"], "10.00")
    assert "expired_or_canceled_card" in (await told(admin, "payment.needs_attention"))[0]["text"]

    stripe.decline_refunds = True
    await payer.refund("4")
    await until(payer.refund_statuses, ["failed"] * 2)
    assert await payer.api.balance() == 10


async def test_a_refund_whose_answer_was_lost_is_sent_once_even_days_later(cloud, stripe, payer):
    await payer.top_up("10")
    stripe.faults = [None, "lost"]
    await payer.refund("4")
    await until(lambda: stripe.of("refund"))
    stripe.forget_idempotency_keys()
    stripe.events.clear()
    assert (await payer.refund_statuses(), await payer.api.balance()) == (["pending"], 6)
    cloud.clock.advance(days=2)
    await reconciling.ask_stripe(cloud.db)
    await until(payer.refund_statuses, ["succeeded"])
    assert (len(stripe.of("refund")), await payer.api.balance()) == (1, 6)


async def test_a_dispute_takes_the_money_until_it_is_won_in_whatever_order_we_hear(cloud, stripe, payer):
    expected = 0
    for ending, order in zip(itertools.cycle(("won", "lost", "won")), itertools.permutations(range(3))):
        session_id = await payer.begin("10")
        news = [
            stripe.pay(session_id),
            stripe.dispute(session_id, "needs_response"),
            stripe.dispute(session_id, ending),
        ]
        await payer.hear(*(news[index] for index in order))
        expected += 10 * (ending == "won")
        assert await payer.api.balance() == expected, order
    assert await refundable(payer) == f"{expected}.00"
    [month] = await cloud.admin.items("admin/billing/revenue")
    assert (month["card_payments"], month["disputes"], month["operator_credit"]) == (
        "60.00",
        "20.00",
        "100.00",
    )


async def test_an_inquiry_moves_nothing_and_a_dispute_over_spent_money_stops_work(cloud, node, stripe, payer):
    session_id = await payer.top_up("10")
    job = await payer.api.allocate()
    await payer.hear(stripe.dispute(session_id, "warning_needs_response"))
    assert await ledger(payer.api) == [("top_up", "10.00")]
    cloud.clock.advance(seconds=10)
    await payer.hear(stripe.dispute(session_id, "needs_response"))
    assert (await payer.api.reaches(job, "released"))["reason_code"] == "balance_depleted"
    await payer.top_up("20")
    assert (str(await payer.api.balance()), await refundable(payer)) == ("19.99", "19.99")


async def test_a_credit_given_by_mistake_is_taken_back_by_a_new_entry(admin, alice):
    [credit], path = await alice.items("billing/ledger"), "admin/orgs/alice/corrections"
    body = {"entry_id": credit["id"], "amount": "90", "reason": "meant 10"}
    correction = await admin.post(path, body, key=key())
    assert (correction["amount"], correction["corrects_id"], await alice.balance()) == (
        "-90.00",
        credit["id"],
        10,
    )
    await admin.refused(409, "correction_too_large", "POST", path, body, key=key())
    await admin.refused(
        404, "credit_not_found", "POST", path, body | {"entry_id": correction["id"]}, key=key()
    )


@pytest.mark.parametrize("gift", ["grants", "balance"])
async def test_a_later_gift_does_not_make_spent_card_money_refundable(cloud, node, admin, payer, gift):
    await payer.top_up("10")
    job = await payer.api.allocate(command=["work"])
    cloud.clock.advance(seconds=9000)
    await admin.post(f"admin/orgs/bob/{gift}", {"amount": "9", "reason": "r"}, key=key())
    assert await refundable(payer) == "1.00"
    cloud.clock.advance(seconds=5000)
    await admin.post(f"admin/orgs/bob/{gift}", {"amount": "1", "reason": "r"}, key=key())
    node.workload(job).finish(ran_seconds=8500)
    await payer.api.reaches(job, "released")
    assert (str(await payer.api.balance()), await refundable(payer)) == ("11.50", "1.50")


async def test_winning_a_dispute_restores_only_what_was_unspent(cloud, node, stripe, payer):
    session_id = await payer.top_up("10")
    await payer.api.allocate()
    cloud.clock.advance(seconds=8000)
    await payer.hear(stripe.dispute(session_id, "needs_response"))
    await cloud.credit(payer.api, "50")
    await payer.hear(stripe.dispute(session_id, "won"))
    assert (await payer.api.balance(), await refundable(payer)) == (52, "2.00")


async def test_only_a_refusal_of_the_refund_itself_fails_it(cloud, stripe, payer):
    await payer.top_up("10")
    stripe.faults = [None, "down"]
    refund_id = (await payer.refund("4")).json()["id"]
    await until(lambda: stripe.faults, [])
    for faults in (["refused"], []):
        stripe.faults = faults
        await reconciling.send_refund(cloud.db, refund_id)
        assert (await payer.refund_statuses(), await payer.api.balance()) == (["pending"], 6)
    stripe.forget_idempotency_keys()
    await reconciling.send_refund(cloud.db, refund_id)
    assert (await payer.refund_statuses(), len(stripe.of("refund"))) == (["succeeded"], 1)
