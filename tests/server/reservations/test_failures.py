from decimal import Decimal

import pytest
from msgspec.structs import replace

from tests.rigs.calendar import first, money, reread
from tests.rigs.cloud import until
from tests.rigs.money import told
from tests.rigs.skew import skew_nodes


async def break_gpus(node, count):
    cards = node.inventory.gpus
    broken = [replace(gpu, healthy=False, health_reasons=["Xid 79"]) for gpu in cards[:count]]
    node.inventory = replace(node.inventory, gpus=[*broken, *cards[count:]])
    await node.probe()


async def test_a_booking_escapes_a_failed_node_and_a_failed_gpu_but_sits_out_a_restart(
    cloud, node, alice, diary
):
    booked = await diary.book(alice, 2, 5, 6)
    spare = await cloud.add_node("n2", cards=3)
    await node.disconnect()
    await diary.go_to(0, minutes=1)
    assert await cloud.events(booked["id"]) == ["reservations.confirmed"]
    await diary.go_to(1)
    assert (await first(alice, booked))["node_ids"] == [(await spare.details())["id"]]

    await break_gpus(spare, 1)
    await diary.go_to(5)
    assert (await alice.allocate(2, reservation_id=booked["id"]))["gpu_ids"] == ["GPU-n2-1", "GPU-n2-2"]


async def test_a_booking_that_cannot_be_honoured_is_refunded_and_its_owner_told(cloud, node, alice, diary):
    booked = await diary.book(alice, 8, 1, 2, name="big")
    job = await alice.request(8, reservation_id="big")
    await break_gpus(node, 1)
    await diary.go_to(0.5)
    assert [each["title"] for each in await told(alice, "reservation.changed")] == [
        "The booking big is at risk"
    ]

    await diary.go_to(1)
    lost = await first(alice, booked)
    assert (lost["status"], lost["reason_code"], await money(alice)) == (
        "cancelled",
        "not_supplied",
        (100, 0),
    )
    assert (await alice.reaches(job, "released"))["reason_code"] == "booking_ended"

    async def latest():
        return (await told(alice, "reservation.changed"))[0]["title"]

    await until(latest, "The booking big was cancelled")


async def test_a_booking_pays_only_for_the_gpus_and_the_time_that_it_was_supplied(cloud, node, alice, diary):
    await cloud.credit(alice, "100")
    booked = await diary.book(alice, 8, 1, 5)
    await node.disconnect()
    await diary.go_to(1, minutes=6)
    assert (await reread(alice, booked))["status"] == "confirmed"
    await node.connect()
    await diary.go_to(1, minutes=7.5)
    await diary.go_to(2)
    await node.disconnect()
    await diary.go_to(3)
    await node.connect()
    await diary.go_to(3.5)
    await diary.go_to(4)
    await break_gpus(node, 2)
    await diary.go_to(4)
    await diary.go_to(5)
    gpu_hours = 8 * Decimal("0.875") + 8 * Decimal("0.5") + 6
    assert await money(alice) == (200 - gpu_hours * Decimal("3.6"), 0)


async def test_every_state_ends_once_its_time_is_past(cloud, node, alice, diary):
    bookings = [await diary.book(alice, 2, start, 2) for start in (0, 1, 1)]
    await cloud.db.pool.execute(
        "UPDATE occurrences SET status = 'pending' WHERE reservation_id = $1", bookings[2]["id"]
    )
    assert [(await reread(alice, each))["status"] for each in bookings] == ["active", "confirmed", "pending"]

    await cloud.live_through(hours=30)
    assert [(await reread(alice, each))["status"] for each in bookings] == ["ended", "cancelled", "cancelled"]
    assert await money(alice) == (Decimal("85.6"), 0)
    await alice.allocate(8)


@pytest.mark.parametrize("minutes", [10, -10])
async def test_a_booking_ends_by_the_servers_clock_whatever_the_nodes_says(cloud, alice, diary, minutes):
    node = await cloud.invite()
    await skew_nodes(cloud, minutes=minutes)
    await node.connect()
    diary.zero = cloud.clock.now()
    job = await alice.allocate(1, reservation_id=(await diary.book(alice, 1, 0, 0.25))["id"])
    assert node.workload(job).max_seconds == 900
    await diary.go_to(0.25, seconds=-1)
    assert await alice.status(job) == "active"
    await diary.go_to(0.25)
    assert ((await alice.reaches(job, "released"))["ended_at"], await alice.balance()) == (
        diary.at(0.25),
        Decimal("99.1"),
    )


async def test_a_node_is_removed_only_once_its_bookings_are_moved_or_refunded(
    cloud, node, alice, admin, diary
):
    small, large = await diary.book(alice, 2, 1, 2), await diary.book(alice, 4, 1, 2)
    spare = await cloud.add_node("n2", cards=2)
    await admin.refused(409, "node_in_use", "DELETE", "admin/nodes/n1")
    await admin.ok("DELETE", "admin/nodes/n1?force=true")
    assert (await first(alice, small))["node_ids"] == [(await spare.details())["id"]]
    assert ((await reread(alice, large))["status"], await money(alice)) == (
        "cancelled",
        (100, Decimal("7.2")),
    )


async def test_a_maintenance_window_moves_bookings_and_with_force_clears_the_node(
    cloud, node, alice, admin, diary
):
    movable, started = await diary.book(alice, 2, 3, 4), await diary.book(alice, 1, 0, 4)
    stranded, job = await diary.book(alice, 3, 3, 4), await alice.allocate()
    guest = await alice.allocate(preemptible=True)
    await cloud.add_node("n2", cards=2)
    window = {"node": "n1", "start": diary.at(2), "end": diary.at(6), "reason": "Firmware"}
    refusal = await admin.refused(409, "node_in_use", "POST", "admin/maintenance-windows", window)
    assert refusal["details"] == {"running": 2, "bookings": 1}

    await admin.post("admin/maintenance-windows", window | {"force": True})
    await diary.go_to(1)
    assert [(await reread(alice, each))["status"] for each in (movable, stranded)] == [
        "confirmed",
        "cancelled",
    ]
    assert (
        (await reread(alice, started))["end"]
        == (await alice.reread(job))["ends_at"]
        == diary.at(2, minutes=-1)
    )
    await diary.go_to(2, seconds=-30)
    assert (await alice.reaches(job, "released"))["reason_code"] == "cut_short"
    assert (await alice.reaches(guest, "released"))["reason_code"] == "preempted"
    assert (await reread(alice, started))["cost"] == "7.14"

    waiting = await alice.request(8, queue=True)
    assert (waiting["blocked_by"], waiting["expected_start"]) == (
        {"maintenance": 1, "too_small": 1},
        diary.at(6),
    )
    await admin.ok(
        "DELETE", f"admin/maintenance-windows/{(await admin.items('admin/maintenance-windows'))[0]['id']}"
    )
    await alice.reaches(waiting, "active")


async def test_a_booking_at_risk_gets_what_comes_free_before_the_queue_or_a_new_booking(
    cloud, node, alice, diary
):
    bob, spare = await cloud.new_user("bob"), await cloud.invite("n3")
    sooner, later = await diary.book(alice, 8, 1, 2), await diary.book(alice, 8, 3, 4)
    await cloud.add_node("n2")
    running, waiting = await bob.allocate(8), await bob.request(8, queue=True, duration=7200)
    await break_gpus(node, 1)
    await diary.go_to(0.1)
    await bob.reaches(await bob.release(running), "released")
    assert (
        (await first(alice, sooner))["node_ids"]
        == (await first(alice, later))["node_ids"]
        == [running["node_id"]]
    )
    assert await bob.status(waiting) == "requested"

    await bob.release(waiting)
    await break_gpus(cloud.nodes[-1], 1)
    await diary.go_to(0.2)
    await spare.connect()
    await diary.refused(bob, 409, "sku_unavailable", 8, 1, 2)
    await diary.go_to(1)
    assert (await reread(alice, sooner))["status"] == "active"


async def test_a_started_booking_gets_another_gpu_beside_its_running_work(cloud, node, alice, diary):
    booked = await diary.book(alice, 2, 0, 2)
    on_the_failing, job = [await alice.allocate(1, reservation_id=booked["id"]) for _ in range(2)]
    await alice.reaches(await alice.release(on_the_failing), "released")
    await break_gpus(node, 1)
    await diary.go_to(0)
    assert (await alice.allocate(1, reservation_id=booked["id"]))["gpu_ids"] == ["GPU-n1-2"]
    assert (job["gpu_ids"], (await first(alice, booked))["reason_code"]) == (["GPU-n1-1"], None)


async def test_the_clean_up_after_a_booking_is_not_sold(cloud, node, alice, diary):
    job = await alice.allocate(8, reservation_id=(await diary.book(alice, 8, 0, 1))["id"])
    node.workload(job).obeys_stop = False
    await diary.go_to(1)
    await diary.refused(alice, 409, "sku_unavailable", 1, 1, 2)
    node.workload(job).finish(137)
    await alice.reaches(job, "released")
    await diary.book(alice, 8, 1, 2)


async def test_a_booking_follows_its_sku_when_a_node_leaves_that(cloud, node, alice, admin, diary):
    booked = await diary.book(alice, 1, 5, 6)
    other = await cloud.add_node("n2", labels={"pool": "new"})
    await admin.ok("PATCH", "admin/skus/gpu", {"node_labels": {"pool": "new"}})
    await diary.go_to(0.1)
    assert (await first(alice, booked))["node_ids"] == [(await other.details())["id"]]


@pytest.mark.unsound
async def test_one_booking_that_cannot_be_tended_holds_up_no_other(cloud, node, alice, diary):
    bad, good = [await diary.book(alice, 1, 1, 2) for _ in range(2)]
    await cloud.db.pool.execute(f"ALTER TABLE meters ADD CHECK (id <> '{bad['occurrences'][0]['id']}')")
    with pytest.raises(ExceptionGroup):
        await diary.go_to(1)
    assert [(await reread(alice, each))["status"] for each in (bad, good)] == ["confirmed", "active"]
