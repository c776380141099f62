import pytest

from gpuaas.agent.drivers.base import StartFailed


@pytest.fixture
async def nodes(cloud):
    return [await cloud.add_node(name, cards=2) for name in ("n1", "n2")]


async def start(api, **body):
    return await api.post("allocation-groups", {"nodes": 2, "gpus": 4, "command": ["train"], **body})


async def all_reach(api, group, status):
    return [await api.reaches(member, status) for member in group["members"]]


def workloads(nodes):
    return sorted((node.driver.started[-1] for node in nodes), key=lambda each: each.spec.group.rank)


async def test_a_group_starts_whole_or_waits_whole_and_is_extended_whole(cloud, nodes, alice, diary):
    blocker = await alice.allocate(duration=600)
    await alice.refused(409, "sku_unavailable", "POST", "allocation-groups", {"nodes": 2, "gpus": 4})
    await alice.refused(409, "sku_unavailable", "POST", "allocation-groups", {"nodes": 3, "queue": True})
    await alice.refused(400, "validation_error", "POST", "allocation-groups", {"nodes": 2, "gpus": 3})
    group = await start(alice, name="big", queue=True, duration=3600)
    assert [(each["name"], each["expected_start"]) for each in group["members"]] == [
        (f"big-{rank}", diary.at(minutes=11)) for rank in (0, 1)
    ]
    assert await cloud.free_gpus() == 3

    await alice.release(blocker)
    await all_reach(alice, group, "active")
    leader, other = (each.spec.group for each in workloads(nodes))
    assert (leader.rank, other.rank, leader.vni, len(leader.node_addresses)) == (0, 1, other.vni, 2)
    await alice.post("allocations/big-1/extend", {"seconds": 600})
    assert {each["ends_at"] for each in (await alice.get("allocation-groups/big"))["members"]} == {
        diary.at(minutes=70)
    }
    await cloud.pass_time(seconds=10)
    await alice.post("allocation-groups/big/release")
    await all_reach(alice, group, "released")
    assert (await alice.get("allocation-groups/big"))["cost"] == "0.04"


async def test_a_member_that_fails_stops_the_others_and_one_that_succeeds_does_not(cloud, nodes, alice):
    await all_reach(alice, group := await start(alice), "active")
    workloads(nodes)[1].finish(0)
    await alice.reaches(group["members"][1], "released")
    await cloud.pass_time(seconds=1)
    assert await alice.status(group["members"][0]) == "active"
    workloads(nodes)[0].finish(0)
    assert [each["reason_code"] for each in await all_reach(alice, group, "released")] == [None, None]

    await all_reach(alice, group := await start(alice), "active")
    workloads(nodes)[1].finish(1)
    assert [each["reason_code"] for each in await all_reach(alice, group, "released")] == [
        "group_member_ended",
        None,
    ]


async def test_a_group_that_does_not_start_whole_costs_nothing(cloud, nodes, alice):
    nodes[1].driver.start_failure = StartFailed("start_failed", "No.")
    nodes[1].driver.may_reply.clear()
    first, second = (group := await start(alice))["members"]
    await alice.reaches(first, "active")
    await cloud.pass_time(seconds=100)
    nodes[1].driver.may_reply.set()
    await alice.reaches(second, "failed")
    await alice.reaches(first, "released")
    assert ((await alice.get(f"allocation-groups/{group['id']}"))["status"], await alice.balance()) == (
        "failed",
        100,
    )


async def test_releasing_one_waiting_member_or_preempting_one_ends_the_group(cloud, nodes, alice):
    await all_reach(alice, cheap := await start(alice, preemptible=True), "active")
    await alice.allocate()
    assert {each["reason_code"] for each in await all_reach(alice, cheap, "released")} == {
        "preempted",
        "group_member_ended",
    }
    waiting = await start(alice, queue=True)
    await alice.release(waiting["members"][1])
    await all_reach(alice, waiting, "released")
