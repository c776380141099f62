from datetime import timedelta
from decimal import Decimal

import pytest
from msgspec.structs import replace

from gpuaas.server.allocations import faults
from tests.rigs.cloud import until
from tests.rigs.money import ledger, told


async def credits(cloud, api):
    await faults.credit_ended(cloud.db)
    return [entry for entry in await api.items("billing/ledger") if entry["kind"] == "fault_credit"]


async def test_a_meter_pauses_from_the_last_heartbeat_and_resumes_with_its_node(cloud, node, alice):
    job = await alice.allocate()
    await cloud.live_through(seconds=100)
    await cloud.pass_time(hours=20)
    await node.disconnect()
    await cloud.live_through(hours=1)
    assert ((await alice.reread(job))["cost"], await alice.balance()) == ("0.10", Decimal("99.90"))
    assert [kind for kind, _ in await ledger(alice)] == ["credit", "charge", "correction"]

    await node.connect()
    await cloud.live_through()
    await cloud.live_through(seconds=200)
    assert (await alice.release(job))["cost"] == "0.30"
    assert Decimal((await alice.items("billing/usage"))[0]["seconds"]) == 300
    await alice.reaches(job, "released")
    assert await credits(cloud, alice) == []


@pytest.mark.parametrize(("policy", "amount"), [(3600, "3.60"), (10**6, "7.20"), (0, None)])
async def test_an_allocation_lost_with_its_node_is_credited_once_with_the_evidence(
    cloud, node, alice, policy, amount
):
    await cloud.set_policy("billing.fault_credit_seconds", policy)
    job = await alice.allocate()
    await cloud.live_through(hours=2)
    last_heard = cloud.clock.now()
    await node.disconnect()
    await cloud.live_through(hours=25)
    assert (await alice.reaches(job, "released"))["cost"] == "7.20"
    await credits(cloud, alice)
    found = await credits(cloud, alice)
    assert [each["amount"] for each in found] == [amount] * bool(amount)
    for credit in found:
        evidence, charge = credit["details"], (await alice.items("billing/ledger"))[1]
        assert (credit["resource_id"], credit["corrects_id"]) == (job["id"], charge["id"])
        assert (evidence["cause"], evidence["node_id"]) == ("node_lost", job["node_id"])
        assert evidence["last_seen_at"] == f"{last_heard:%FT%TZ}"
        assert amount in (await told(alice, "balance.fault_credited"))[0]["title"]


async def test_only_work_on_a_gpu_that_failed_is_credited_even_if_it_crashed_first(cloud, node, alice):
    long_over = await alice.allocate(8, command=["work"])
    await cloud.live_through(seconds=10)
    node.workload(long_over).finish(1)
    await alice.reaches(long_over, "released")
    crashed, limping, sound = [await alice.allocate(2, command=["work"]) for _ in range(3)]
    await cloud.live_through(seconds=1000)
    for job in (crashed, sound):
        node.workload(job).finish(1)
        await alice.reaches(job, "released")

    await cloud.live_through(seconds=60)
    cards = [card for card in node.inventory.gpus if card.id != limping["gpu_ids"][0]]
    cards = [
        replace(c, healthy=False, health_reasons=["Xid 79"]) if c.id in crashed["gpu_ids"] else c
        for c in cards
    ]
    node.inventory = replace(node.inventory, gpus=cards)
    await node.probe()
    [credit] = await until(lambda: credits(cloud, alice))
    assert (credit["resource_id"], credit["amount"]) == (crashed["id"], "2.00")
    reasons = {gpu_id: each["reasons"] for gpu_id, each in credit["details"]["gpus"].items()}
    assert reasons == {gpu_id: ["Xid 79"] for gpu_id in crashed["gpu_ids"]}

    await cloud.live_through(seconds=500)
    node.workload(limping).finish(0)
    await alice.reaches(limping, "released")
    await node.probe()
    assert [each["amount"] for each in await credits(cloud, alice)] == ["0.50", "2.00"]


async def test_a_fault_that_passed_earns_nothing_and_a_credit_expires_with_its_grant(cloud, node, admin):
    bob, sound = await cloud.new_user("bob", credit=None), node.inventory
    expiry = (cloud.clock.now() + timedelta(hours=11)).isoformat()
    await admin.post("admin/orgs/bob/grants", {"amount": "50", "reason": "r", "expires_at": expiry}, key="k")
    job = await bob.allocate(command=["work"])
    for gpus, seconds in (([], 60), (sound.gpus, 36000), ([], 5)):
        node.inventory = replace(sound, gpus=gpus)
        await node.probe()
        await cloud.live_through(seconds=seconds)
    node.workload(job).finish(1)
    await bob.reaches(job, "released")
    assert [each["amount"] for each in await credits(cloud, bob)] == ["3.60"]
    await cloud.live_through(hours=1)
    assert await bob.balance() == 0
