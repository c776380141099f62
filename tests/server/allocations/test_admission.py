import asyncio
from collections import Counter

import pytest


async def test_24_simultaneous_requests_on_8_gpus_give_exactly_8_allocations(cloud, node):
    people = [await cloud.new_user(f"user{n}") for n in range(3)]
    replies = await asyncio.gather(
        *(people[n % 3].send("POST", "allocations", {"sku": "gpu", "gpus": 1}) for n in range(24))
    )

    assert Counter(reply.status_code for reply in replies) == {202: 8, 409: 16}
    assert len({gpu for reply in replies for gpu in reply.json().get("gpu_ids", ())}) == 8
    assert {reply.json().get("code") for reply in replies} == {None, "sku_unavailable"}
    assert len(await cloud.admin.items("admin/allocations")) == 8


async def test_freed_gpus_go_to_exactly_one_of_two_simultaneous_requests(node, alice):
    jobs = [await alice.allocate(2) for _ in range(4)]
    await alice.release(jobs[1])
    await alice.reaches(jobs[1], "released")
    replies = await asyncio.gather(*(alice.send("POST", "allocations", {"gpus": 2}) for _ in range(2)))

    winner, loser = sorted(replies, key=lambda reply: reply.status_code)
    assert winner.json()["gpu_ids"] == jobs[1]["gpu_ids"]
    assert (loser.status_code, loser.json()["details"]["reasons"]) == (409, {"gpus_busy": 1})


async def test_simultaneous_requests_never_oversell_cpus(cloud, admin, alice):
    await cloud.add_node(cards=0, cpus=4)
    await admin.post("admin/skus", {"name": "cpu", "gpu_counts": [0], "hourly_price": "0.10"})
    replies = await asyncio.gather(*(alice.send("POST", "allocations", {"sku": "cpu"}) for _ in range(10)))
    assert Counter(reply.status_code for reply in replies) == {202: 4, 409: 6}


async def test_a_small_job_without_a_duration_does_not_overtake(node, alice):
    holders = [await alice.allocate(4), await alice.allocate(3)]
    large = await alice.request(5, queue=True)
    small = await alice.request(1, queue=True)
    refusal = await alice.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1})
    assert refusal["details"]["reasons"] == {"queued_ahead": 1}
    assert (small["status"], small["reason_code"]) == ("requested", "waiting_for_capacity")

    await alice.release(holders[0])
    await alice.reaches(large, "active")
    assert await alice.status(small) == "requested"
    await alice.release(holders[1])
    await alice.reaches(small, "active")


async def test_cancelling_the_head_of_the_queue_lets_the_next_start(node, alice):
    await alice.allocate(7)
    large, small = await alice.request(8, queue=True), await alice.request(1, queue=True)
    assert (await alice.release(large))["status"] == "released"
    await alice.reaches(small, "active")


async def test_a_waiter_gives_up_at_its_deadline(cloud, node, alice):
    await alice.allocate(8)
    await cloud.set_policy("allocation.queue_timeout_seconds", 60)
    waiter = await alice.request(queue=True)
    await cloud.pass_time(seconds=61)
    assert (await alice.reaches(waiter, "released"))["reason_code"] == "queue_timeout"


async def test_a_waiter_starts_when_a_node_is_resumed(node, admin, alice):
    await admin.post("admin/nodes/n1/drain")
    refusal = await alice.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1})
    assert refusal["details"]["reasons"] == {"node_draining": 1}
    waiter = await alice.request(queue=True)
    assert waiter["reason_code"] == "no_node_in_service"
    await admin.post("admin/nodes/n1/resume")
    await alice.reaches(waiter, "active")


async def test_a_waiter_whose_money_has_gone_does_not_start(cloud, node, alice):
    bob = await cloud.new_user("bob", credit="0.50")
    holder = await bob.allocate(8)
    waiter = await bob.request(queue=True)
    cloud.clock.advance(seconds=59)
    await bob.release(holder)
    assert (await bob.reaches(waiter, "released"))["reason_code"] == "insufficient_balance"


async def test_a_user_at_their_limit_waits_without_holding_others_back(cloud, node, alice):
    await cloud.set_policy("allocation.max_concurrent_per_user", 1)
    await cloud.set_policy("allocation.max_queued_per_user", 1)
    first = await alice.allocate()
    await alice.refused(409, "quota_exceeded", "POST", "allocations", {"gpus": 1})
    second = await alice.request(queue=True)
    await alice.refused(409, "quota_exceeded", "POST", "allocations", {"queue": True})
    assert second["reason_code"] == "concurrency_limit"

    await (await cloud.new_user("bob")).allocate()
    await alice.release(first)
    await alice.reaches(second, "active")


async def test_the_longest_duration_is_a_limit_and_the_default(cloud, node, alice):
    await cloud.set_policy("allocation.max_duration_seconds", 600)
    await alice.refused(400, "validation_error", "POST", "allocations", {"duration": 601})
    assert (await alice.request())["duration"] == 600


@pytest.mark.parametrize(
    ("body", "status", "code", "said"),
    [
        ({"sku": "h900"}, 404, "sku_not_found", "gpuaas catalog list"),
        ({"gpus": 9}, 400, "validation_error", "gpu sells 1 to 8 GPUs"),
        ({"gpus": 0}, 400, "validation_error", "gpu sells 1 to 8 GPUs"),
        ({"gpus": -1}, 400, "validation_error", "gpus:"),
        ({"gpus": 1.5}, 400, "validation_error", "gpus:"),
        ({"gpus": 6, "queue": True}, 409, "sku_unavailable", "cannot supply 6 GPUs"),
        ({"gpu": 1}, 400, "validation_error", "gpu: is not a field"),
        ({"command": "ls -l"}, 400, "validation_error", "command:"),
        ({"command": []}, 400, "validation_error", "command:"),
        ({"command": ["a\0b"]}, 400, "validation_error", "NUL"),
        ({"env": {"A=B": "c"}}, 400, "validation_error", "letters, digits or underscores"),
        ({"env": {"GPUAAS_GPU_IDS": "all"}}, 400, "validation_error", "GPUAAS_GPU_IDS"),
        ({"name": "../etc"}, 400, "validation_error", "name:"),
    ],
)
async def test_a_request_that_cannot_be_met_says_why_and_leaves_nothing(
    cloud, alice, body, status, code, said
):
    await cloud.add_node(cards=4)
    assert said in (await alice.refused(status, code, "POST", "allocations", body))["message"]
    assert await alice.items("allocations") == []


async def test_without_a_sku_the_cheapest_with_nodes_is_chosen(cloud, admin, alice):
    await cloud.add_node(labels={"tier": "old"})
    for name, price, tier in (("cheap", "1.00", "old"), ("cheaper-but-absent", "0.50", "none")):
        await admin.post(
            "admin/skus",
            {"name": name, "gpu_counts": [2], "hourly_price": price, "node_labels": {"tier": tier}},
        )
    assert (await alice.post("allocations", {"gpus": 2}))["sku"] == "cheap"
    assert (await alice.post("allocations", {"gpus": 1}))["sku"] == "gpu"
    await admin.ok("PATCH", "admin/skus/cheap", {"enabled": False})
    await alice.refused(404, "sku_not_found", "POST", "allocations", {"sku": "cheap"})


async def test_a_node_with_room_is_found_behind_fuller_ones_that_lack_memory(cloud, alice):
    for name in ("small1", "small2"):
        await cloud.add_node(name, cards=2, memory_mib=1500)
    roomy = await cloud.add_node("roomy")
    assert (await alice.allocate(2))["node_id"] == (await roomy.details())["id"]


async def test_a_large_waiter_keeps_nobody_off_a_node_that_is_too_small_for_it(cloud, node, alice):
    await alice.allocate(4)
    small = await cloud.add_node("small", cards=2)
    await alice.request(8, queue=True)
    jobs = [await alice.request(1, queue=True) for _ in range(3)]
    assert [job["node_id"] for job in jobs] == [(await small.details())["id"]] * 2 + [None]


async def test_a_waiter_for_a_whole_node_does_not_idle_one_with_a_blocked_slot(node, alice):
    stuck = await alice.allocate()
    node.workload(stuck).leftover = "A process is stuck."
    await alice.release(stuck)
    await alice.reaches(stuck, "release_failed")
    await alice.request(8, queue=True)
    await alice.allocate(7)
