import asyncio
import csv
import io
from datetime import timedelta
from decimal import Decimal

import asyncpg
import pytest

from gpuaas.server.allocations import running_out
from gpuaas.server.billing import meters
from tests.rigs.cloud import until
from tests.rigs.money import ledger


async def test_one_top_up_sent_20_times_and_again_after_a_restart_is_credited_once(cloud, admin):
    bob = await cloud.new_user("bob", credit=None)
    path, body = f"admin/users/{bob.user.id}/balance", {"amount": "100.00", "reason": "grant"}
    replies = await asyncio.gather(*(admin.post(path, body, key="top-up") for _ in range(20)))
    await cloud.restart()
    replies.append(await admin.post(path, body, key="top-up"))

    assert all(reply == replies[0] for reply in replies)
    await admin.refused(
        409, "idempotency_key_reused", "POST", path, body | {"amount": "200.00"}, key="top-up"
    )
    assert await ledger(bob) == [("credit", "100.00")]
    assert await bob.get("billing/balance") == {
        "balance": "100.00",
        "held": "0.00",
        "available": "100.00",
        "currency": "USD",
    }


@pytest.mark.parametrize("amount", ["0", "-5", "0.0000001", "1e30", "NaN", "ten", None])
async def test_credit_must_be_a_positive_amount_that_the_ledger_can_hold(admin, alice, amount):
    body = {"amount": amount, "reason": "grant"}
    await admin.refused(400, "validation_error", "POST", "admin/users/alice/balance", body, key="k")
    assert await alice.balance() == 100


async def test_credit_needs_an_idempotency_key(admin):
    body = {"amount": "1.00", "reason": "grant"}
    refusal = await admin.refused(400, "validation_error", "POST", "admin/users/alice/balance", body)
    assert "idempotency-key" in refusal["message"].lower()


@pytest.mark.parametrize("steps", [1, 60, 3600])
async def test_an_hour_costs_the_same_in_any_number_of_steps(cloud, node, admin, alice, steps):
    await admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": "0.25"})
    job = await alice.allocate()
    async with cloud.db.transaction() as tx:
        for _ in range(steps):
            cloud.clock.advance(seconds=3600 / steps)
            await meters.accrue(tx)

    assert await alice.balance() == Decimal("99.75")
    assert (await alice.release(job))["cost"] == "0.25"
    assert await ledger(alice) == [("credit", "100.00"), ("charge", "-0.25")]


@pytest.mark.parametrize("away", ["the node", "only the report"])
async def test_a_stop_heard_of_14_hours_late_is_charged_to_the_stop(cloud, node, admin, alice, away):
    await admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": "2.00"})
    cloud.clock.advance(hours=10)
    job = await alice.allocate(command=["work"])
    if away == "the node":
        await node.disconnect()
    await cloud.pass_time(hours=14, minutes=30)
    await until(alice.balance, 100 if away == "the node" else 71)
    await until(lambda: cloud.db.value("SELECT posted_at > started_at FROM meters"))
    node.workload(job).finish(ran_seconds=1800)
    if away == "the node":
        await node.connect()

    assert (await alice.reaches(job, "released"))["cost"] == "1.00"
    await cloud.pass_time(hours=30)
    assert ((await alice.reread(job))["cost"], await alice.balance()) == ("1.00", 99)
    if away != "the node":
        correction, charge, _ = await alice.items("billing/ledger")
        assert (charge["amount"], correction["amount"], correction["corrects_id"]) == (
            "-16.00",
            "15.00",
            charge["id"],
        )


async def test_a_window_accrues_every_meter_and_the_ledger_hears_of_it_daily(cloud, node, alice):
    both = [await alice.allocate(1), await alice.allocate(2)]
    await cloud.pass_time(seconds=59)
    assert await alice.balance() == 100
    await cloud.pass_time(seconds=1)
    await until(alice.balance, Decimal("99.82"))
    assert [(await alice.reread(job))["cost"] for job in both] == ["0.06", "0.12"]
    assert await ledger(alice) == [("credit", "100.00")]

    await cloud.credit(alice, "1000.00")
    await cloud.pass_time(hours=18, minutes=59)

    async def charges():
        return sorted(amount for kind, amount in await ledger(alice) if kind == "charge")

    await until(charges, ["-129.60", "-64.80"])
    assert await alice.balance() == 1100 - 19 * 3 * Decimal("3.60")


async def test_starting_needs_the_first_minute_to_be_affordable(cloud, node):
    bob = await cloud.new_user("bob", credit=None)
    await bob.refused(402, "insufficient_balance", "POST", "allocations", {"gpus": 1})
    await cloud.credit(bob, "0.119999")
    refusal = await bob.refused(402, "insufficient_balance", "POST", "allocations", {"gpus": 2})
    assert refusal["details"] == {"required": "0.12", "available": "0.119999", "currency": "USD"}
    await cloud.credit(bob, "0.000001")
    await bob.allocate(2)


@pytest.mark.settings(heartbeat_seconds=1)
async def test_paid_work_is_released_when_the_money_is_gone_and_free_work_is_not(cloud, node, admin):
    await admin.post("admin/skus", {"name": "free", "gpu_counts": [1], "hourly_price": "0"})
    bob = await cloud.new_user("bob", credit=None)
    free = await bob.allocate(sku="free")
    await cloud.credit(bob, "0.10")
    paid = await bob.allocate()
    cloud.clock.advance(seconds=100)

    assert (await bob.reaches(paid, "released"))["reason_code"] == "balance_depleted"
    assert (await bob.status(free), await bob.balance()) == ("active", 0)


async def test_a_price_change_does_not_reach_an_allocation_that_exists(cloud, node, admin, alice):
    job = await alice.allocate()
    await admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": "36.00"})
    cloud.clock.advance(seconds=10)
    assert (await alice.release(job))["cost"] == "0.01"


async def test_usage_lists_each_meter_as_json_and_as_csv(cloud, node, alice):
    for name in ("early", "late"):
        job = await alice.allocate(2, name=name)
        cloud.clock.advance(seconds=1.5)
        await alice.release(job)

    usage = await alice.items("billing/usage")
    assert [
        (row["resource_name"], row["quantity"], Decimal(row["seconds"]), row["cost"]) for row in usage
    ] == [
        ("late", 2, Decimal("1.5"), "0.003"),
        ("early", 2, Decimal("1.5"), "0.003"),
    ]
    since = (cloud.clock.now() - timedelta(seconds=2)).isoformat()
    exported = (await alice.send("GET", "billing/usage/csv", params={"since": since})).text
    assert [(row["resource_name"], row["cost"]) for row in csv.DictReader(io.StringIO(exported))] == [
        ("late", "0.003")
    ]


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE ledger_entries SET amount_micros = amount_micros * 2",
        "DELETE FROM ledger_entries",
        "TRUNCATE ledger_entries",
        "UPDATE ledger_transactions SET description = 'other'",
        """INSERT INTO ledger_entries SELECT t.id, a.id, 5 FROM ledger_transactions t, accounts a
           WHERE a.kind = 'revenue'""",
        "UPDATE audit_log SET action = 'other'",
        "DELETE FROM audit_log",
        "TRUNCATE audit_log",
    ],
)
async def test_the_database_refuses_to_rewrite_or_unbalance_the_record(cloud, sql):
    with pytest.raises(asyncpg.IntegrityConstraintViolationError):
        await cloud.db.pool.execute(sql)


async def test_time_that_no_node_has_vouched_for_does_not_end_an_orgs_other_work(cloud, node, admin, alice):
    await admin.post("admin/skus", {"name": "cheap", "gpu_counts": [1], "hourly_price": "0.01"})
    ended, running = await alice.allocate(7, command=["work"]), await alice.allocate(sku="cheap")
    await cloud.pass_time(hours=10)
    await until(lambda: cloud.db.value("SELECT sum(amount_micros) > 100e6 FROM meters"))
    await running_out.watch_money(cloud.db)
    node.workload(ended).finish(ran_seconds=10)

    assert (await alice.reaches(ended, "released"))["reason_code"] is None
    assert (await alice.status(running), await alice.balance() > 99) == ("active", True)


async def test_the_briefest_paid_time_is_in_the_ledger(cloud, node, admin, alice):
    await admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": "0.10"})
    job = await alice.allocate()
    cloud.clock.advance(milliseconds=2)
    await alice.release(job)
    assert await ledger(alice) == [("credit", "100.00"), ("charge", "-0.000001")]
