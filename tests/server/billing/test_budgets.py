from datetime import timedelta

import pytest

from gpuaas.server.billing import holds
from gpuaas.server.billing.budgets import Spender
from gpuaas.server.kit.errors import PaymentRequired
from tests.rigs.money import events, told


@pytest.mark.parametrize("action", ["warn", "refuse", "stop"])
async def test_a_budget_warns_and_then_does_what_it_was_told(cloud, node, alice, action):
    await alice.post("budgets", {"amount": "10", "action": action})
    job = await alice.allocate()
    for seconds, so_far in ((7999, 0), (1, 1), (1999, 1), (1, 2), (0, 2)):
        await cloud.live_through(seconds=seconds)
        assert await events(cloud, "billing.") == ["budget_warning", "budget_exceeded"][:so_far]
    assert "10.00 is spent" in (await told(alice, "budget.exceeded"))[0]["text"]
    assert (await alice.reread(job))["reason_code"] == ("budget_exceeded" if action == "stop" else None)
    reply = await alice.send("POST", "allocations", {"gpus": 1})
    assert (reply.status_code, reply.json().get("code")) == (
        (202, None) if action == "warn" else (402, "budget_exceeded")
    )


async def test_a_members_budget_binds_only_them_and_never_free_work(cloud, node, admin, alice):
    mel = await cloud.new_member("mel", "member")
    await admin.post("admin/skus", {"name": "free", "gpu_counts": [1], "hourly_price": "0"})
    budget = await alice.post("budgets", {"amount": "3.60", "member": "Mel", "action": "stop"})
    own, free, others = await mel.allocate(), await mel.allocate(sku="free"), await alice.allocate(6)
    waiting = await mel.request(queue=True)
    await cloud.live_through(hours=1)
    assert [(await mel.reaches(each, "released"))["reason_code"] for each in (own, waiting)] == [
        "budget_exceeded"
    ] * 2
    assert [await alice.status(each) for each in (free, others)] == ["active"] * 2
    assert await told(mel, "budget.exceeded") and await alice.items("billing/warnings") == []
    await alice.ok("PATCH", f"budgets/{budget['id']}", {"amount": "5"})
    await mel.allocate()


async def test_a_monthly_budget_starts_again_at_midnight_and_a_total_one_does_not(cloud, node, alice):
    now = cloud.clock.now()
    await cloud.jump_to((now.replace(day=1) + timedelta(days=32)).replace(day=1, hour=0) - timedelta(hours=1))
    for period in ("month", "total"):
        await alice.post("budgets", {"amount": "50", "period": period, "whole_org": True})
    job = await alice.allocate()
    cloud.clock.advance(hours=3)
    for step in (alice.reread, alice.release):
        await step(job)
        assert [each["spent"] for each in await alice.items("budgets")] == ["7.20", "10.80"]


async def test_a_budget_cannot_be_loosened_from_below(cloud, admin, alice):
    lead = await cloud.new_member("lead", "admin")
    by_operator = await admin.post(
        "admin/budgets", {"amount": "9", "project_id": alice.user.default_project_id}
    )
    by_org, own = [await each.post("budgets", {"amount": "5"}) for each in (alice, lead)]
    for person, budget in ((alice, by_operator), (lead, by_org)):
        await person.refused(
            403, "insufficient_permissions", "PATCH", f"budgets/{budget['id']}", {"amount": "99"}
        )
        await person.refused(403, "insufficient_permissions", "DELETE", f"budgets/{budget['id']}")
    await lead.refused(403, "insufficient_permissions", "POST", "budgets", {"amount": "5", "whole_org": True})
    await lead.refused(409, "budget_already_exists", "POST", "budgets", {"amount": "6"})
    await lead.refused(404, "member_not_found", "POST", "budgets", {"amount": "6", "member": "admin"})
    await lead.ok("DELETE", f"budgets/{own['id']}")


async def test_a_hold_must_fit_the_balance_and_the_budgets_and_counts_against_both(cloud, node, alice):
    spender = Spender(alice.user.personal_org_id, alice.user.default_project_id, alice.user.id)

    async def place(micros):
        async with cloud.db.transaction() as tx:
            return (await holds.place(tx, spender, [holds.Promise(micros, "Tuesday", tx.now())]))[0]

    hold = await place(99_990_000)
    assert await place(0) is None
    await alice.refused(402, "insufficient_balance", "POST", "allocations", {"gpus": 1})
    async with cloud.db.transaction() as tx:
        assert await holds.give_back(tx, hold, 59_990_000) == 59_990_000
    shown = await alice.get("billing/balance")
    assert (shown["balance"], shown["held"], shown["available"]) == ("100.00", "40.00", "60.00")
    await alice.post("budgets", {"amount": "50"})
    with pytest.raises(PaymentRequired, match=r"40\.00 is held"):
        await place(10_000_001)
    for back in (40_000_000, 0):
        async with cloud.db.transaction() as tx:
            assert await holds.give_back(tx, hold) == back
    assert [(each["returned"], each["left"]) for each in await alice.items("billing/holds")] == [
        ("99.99", "0.00")
    ]
