import pytest

from tests.rigs.cloud import until
from tests.rigs.money import told

HOUR = 3600


async def field(api, allocation, name, equals=True):
    async def read():
        return (await api.reread(allocation))[name]

    return await until(read, equals)


async def test_work_without_a_duration_takes_a_long_gap_and_is_warned_and_signalled_before_its_end(
    cloud, alice, diary
):
    node, bob = await cloud.add_node(cards=3), await cloud.new_user("bob")
    await cloud.credit(alice, "1000")
    await diary.book(bob, 2, 30, 31)
    await diary.book(bob, 1, 5, 6)
    free, cut = await alice.allocate(), await alice.allocate(command=["work"], warning_signal="USR1")
    assert (free["ends_at"], cut["ends_at"]) == (None, diary.at(30, minutes=-1))
    refusal = await alice.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1})
    assert (refusal["details"]["reasons"], refusal["details"]["expected_start"]) == (
        {"booked": 1},
        diary.at(31, minutes=1),
    )
    await alice.allocate(duration=5 * HOUR - 60)

    await diary.go_to(30, minutes=-11)
    await until(lambda: node.workload(cut).signals, ["USR1"])
    assert "gpuaas allocations extend" in (await told(alice, "allocation.ending"))[0]["text"]
    await diary.go_to(30, seconds=-91)
    assert not node.workload(cut).stop_asked
    await diary.go_to(30, seconds=-90)
    assert (await alice.reaches(cut, "released"))["reason_code"] == "cut_short"
    assert (node.workload(cut).grace_seconds, await alice.status(free)) == (30, "active")


async def test_the_end_is_lifted_when_the_booking_behind_it_goes(cloud, alice, diary):
    node = await cloud.add_node(cards=1)
    sooner, later = await diary.book(alice, 1, 30, 31), await diary.book(alice, 1, 50, 51)
    job = await alice.allocate()
    await alice.post(f"reservations/{sooner['id']}/cancel")
    await field(alice, job, "ends_at", diary.at(50, minutes=-1))
    await alice.post(f"reservations/{later['id']}/cancel")
    await until(lambda: node.workload(job).max_seconds, None)
    await diary.refused(alice, 409, "sku_unavailable", 1, 30, 31)


async def test_a_slow_start_gets_its_whole_duration_unless_a_booking_is_in_the_way(cloud, alice, diary):
    node = await cloud.add_node(cards=2)
    await diary.book(alice, 1, 1.05, 2)
    node.driver.may_reply.clear()
    jobs = [await alice.request(duration=HOUR) for _ in range(2)]
    await until(lambda: node.driver.asked_to_start, 2)
    await cloud.pass_time(minutes=5)
    for workload in node.driver.started:
        workload._started_at = cloud.clock.now()
    node.driver.may_reply.set()
    for job in jobs:
        await alice.reaches(job, "active")
    await diary.go_to(0.1)
    assert [(await alice.reread(job))["ends_at"] for job in jobs] == [
        diary.at(1, minutes=2),
        diary.at(1, minutes=5),
    ]


async def test_an_operator_keeps_nodes_bookable(cloud, node, alice, admin, diary):
    await admin.ok("PATCH", "admin/nodes/n1", {"max_duration": 2 * HOUR})
    refusal = await alice.refused(
        409, "sku_unavailable", "POST", "allocations", {"duration": 3 * HOUR, "queue": True}
    )
    assert refusal["details"]["reasons"] == {"duration_capped": 1}
    assert (await alice.post("quotes", {"gpus": 8}))["ends_at"] == diary.at(2)
    job = await alice.allocate(8)
    assert job["ends_at"] == diary.at(2)
    await alice.refused(409, "sku_unavailable", "POST", f"allocations/{job['id']}/extend")
    await diary.book(alice, 1, 3, 8)
    await alice.reaches(await alice.release(job), "released")

    await admin.ok("PATCH", "admin/nodes/n1", {"max_duration": 0, "bookings_only": True})
    refusal = await alice.refused(409, "sku_unavailable", "POST", "allocations", {"duration": 60})
    assert refusal["details"]["reasons"] == {"bookings_only": 1}
    await alice.allocate(preemptible=True)
    await alice.allocate(reservation_id=(await diary.book(alice, 1, 0, 1))["id"])


async def test_one_step_extends_as_far_as_there_is_room_and_moves_bookings(cloud, alice, diary):
    node = await cloud.add_node(cards=2)
    await cloud.set_policy("allocation.max_duration_seconds", 4 * HOUR)
    movable = await diary.book(alice, 1, 1.5, 2)
    await diary.book(alice, 2, 2.5, 3)
    job = await alice.allocate(duration=HOUR)
    path = f"allocations/{job['id']}/extend"
    await diary.go_to(0, minutes=50)
    await told(alice, "allocation.ending")

    assert (await alice.post(path))["ends_at"] == diary.at(2)
    assert "reservations.moved" in await cloud.events(movable["id"])
    await alice.refused(400, "validation_error", "POST", path, {"seconds": 2 * HOUR + 1})
    await alice.refused(409, "sku_unavailable", "POST", path, {"seconds": HOUR})
    assert (await alice.post(path))["ends_at"] == diary.at(2.5, minutes=-1)
    await until(lambda: node.workload(job).max_seconds, 2.5 * HOUR - 60)
    await diary.go_to(2.5)
    job = await alice.reaches(job, "released")
    assert (job["reason_code"], job["cost"]) == ("duration_reached", "8.94")
    await alice.refused(409, "allocation_not_active", "POST", path)


@pytest.mark.settings(heartbeat_seconds=0.2)
async def test_an_idle_allocation_is_warned_and_then_reclaimed_unless_it_is_used_or_kept(
    cloud, node, alice, diary, monkeypatch
):
    monkeypatch.setattr("gpuaas.server.fleet.liveness.patience_seconds", lambda _: 10**6)
    await cloud.set_policy("allocation.idle_timeout_seconds", HOUR)
    paid_for = await alice.allocate(reservation_id=(await diary.book(alice, 1, 0, 3))["id"])
    idle, used, kept, busy = [await alice.allocate() for _ in range(4)]
    node.workload(busy).busy = True

    await cloud.live_through(minutes=55)
    for job in (idle, used, kept):
        await field(alice, job, "idle_ends_at", diary.at(minutes=65))
    assert "is idle" in (await told(alice, "allocation.ending"))[0]["title"]
    node.workload(used).touch()
    await alice.post(f"allocations/{kept['id']}/extend")
    await field(alice, used, "idle_ends_at", None)

    await cloud.live_through(minutes=10)
    assert (await alice.reaches(idle, "released"))["reason_code"] == "idle"
    assert [await alice.status(job) for job in (used, kept, busy, paid_for)] == ["active"] * 4
