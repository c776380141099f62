import asyncio
from decimal import Decimal

import icalendar

from tests.rigs.calendar import first, money, reread
from tests.rigs.cloud import Api, until
from tests.rigs.money import key

D = Decimal


async def test_a_booking_is_quoted_held_and_charged_from_its_start_used_or_not(cloud, node, alice, diary):
    quote = await alice.post("quotes", diary.asking(2, 2, 5))
    assert (quote["price"], quote["available"], await money(alice)) == ("21.60", True, (100, 0))
    await alice.refused(400, "validation_error", "POST", "reservations", diary.asking(2, 2, 5))
    booked = await diary.book(alice, 2, 2, 5)
    assert (booked["price"], booked["status"], await money(alice)) == ("21.60", "confirmed", (100, D("21.6")))
    assert [(each["start"], each["end"]) for each in booked["occurrences"]] == [(diary.at(2), diary.at(5))]
    await cloud.admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": "9"})

    await diary.go_to(3)
    assert ((await reread(alice, booked))["status"], await money(alice)) == ("active", (D("92.8"), D("14.4")))
    await diary.go_to(9)
    ended = await reread(alice, booked)
    assert (ended["status"], ended["cost"], await money(alice)) == ("ended", "21.60", (D("78.4"), 0))
    assert await cloud.events(booked["id"]) == [
        f"reservations.{each}" for each in ("confirmed", "started", "ended")
    ]


async def test_work_in_a_booking_waits_for_it_costs_nothing_and_outlives_the_balance(cloud, node, diary):
    bob = await cloud.new_user("bob", credit="14.40")
    booked = await diary.book(bob, 2, 1, 3, name="talk")
    inside = {"reservation_id": "talk"}
    job = await bob.request(1, **inside)
    assert (job["reason_code"], job["expected_start"]) == ("waiting_for_booking", diary.at(1))
    await bob.refused(402, "insufficient_balance", "POST", "allocations", {"gpus": 1})
    await bob.refused(400, "validation_error", "POST", "allocations", {"gpus": 3, **inside})
    await cloud.alice.refused(
        404, "reservation_not_found", "POST", "allocations", {"reservation_id": booked["id"]}
    )

    await diary.go_to(1)
    job, short = await bob.reaches(job, "active"), await bob.allocate(1, duration=600, **inside)
    assert (job["ends_at"], short["ends_at"]) == (diary.at(3), diary.at(1, minutes=10))
    await bob.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1, **inside})
    following = await bob.request(1, queue=True, **inside)
    assert following["expected_start"] == short["ends_at"]
    await diary.go_to(2.99)
    assert (await bob.reaches(following, "active"))["gpu_ids"] == short["gpu_ids"]
    assert await bob.status(job) == "active"

    await diary.go_to(3)
    job = await bob.reaches(job, "released")
    assert (job["reason_code"], job["cost"], await money(bob)) == ("booking_ended", "0.00", (0, 0))
    await bob.refused(409, "invalid_transition", "POST", "allocations", inside)


async def test_a_refusal_offers_the_nearest_times_and_they_can_be_booked(cloud, node, alice, diary):
    bob = await cloud.new_user("bob", credit="1000")
    theirs = await diary.book(bob, 7, 10, 14, name="secret")
    refusal = await diary.refused(alice, 409, "sku_unavailable", 2, 12, 14)
    offered = refusal["details"]["alternatives"]
    assert [each["start"] for each in offered] == [diary.at(14, minutes=1), diary.at(8, minutes=-1)]
    assert refusal["details"]["reasons"] == {"booked": 1}
    assert not [word for word in ("secret", "bob", theirs["id"]) if word in str(refusal)]
    quote = await alice.post("quotes", diary.asking(2, 12, 14))
    assert (quote["available"], quote["clashes"][0]["alternatives"]) == (False, offered)
    for period in offered:
        await alice.post("reservations", {"sku": "gpu", "gpus": 2, **period}, key=key())

    query = {"sku": "gpu", "since": diary.at(7), "until": diary.at(17), "step": 7200}
    free = await alice.get("availability/calendar", params=query)
    assert [step["free_gpus"] for step in free["steps"]] == [6, 1, 1, 1, 6]


async def test_a_repeating_booking_is_all_or_nothing_and_each_date_can_be_cancelled(
    cloud, node, alice, diary
):
    bob, daily = await cloud.new_user("bob", credit="1000"), {"repeat": "FREQ=DAILY;COUNT=5"}
    blocks = [await diary.book(bob, 8, start, start + 1) for start in (25, 73)]
    refusal = await diary.refused(alice, 409, "sku_unavailable", 1, 1, 2, **daily)
    assert [clash["start"] for clash in refusal["details"]["clashes"]] == [diary.at(25), diary.at(73)]
    assert diary.at(25)[:10] in refusal["message"] and diary.at(73)[:10] in refusal["message"]
    assert (await alice.items("reservations"), await money(alice)) == ([], (100, 0))

    for block in blocks:
        await bob.post(f"reservations/{block['id']}/cancel")
    await diary.refused(alice, 402, "insufficient_balance", 8, 1, 2, **daily)
    booked = await diary.book(alice, 1, 1, 2, **daily)
    ids = [each["id"] for each in booked["occurrences"]]
    await bob.refused(404, "reservation_not_found", "POST", f"reservations/{ids[1]}/cancel")
    await alice.post(f"reservations/{ids[1]}/cancel")
    await alice.post(f"reservations/{booked['id']}/cancel", {"occurrence_id": ids[2]})
    assert await money(alice) == (100, D("10.8"))
    await diary.go_to(74)
    booked = await reread(alice, booked)
    assert [each["status"] for each in booked["occurrences"]] == [
        "ended",
        "cancelled",
        "cancelled",
        "ended",
        "confirmed",
    ]
    assert (booked["status"], booked["start"], await money(alice)) == (
        "confirmed",
        diary.at(97),
        (D("92.8"), D("3.6")),
    )


async def test_cancelling_follows_the_policy_that_held_when_it_was_booked(cloud, node, alice, diary):
    await cloud.set_policy("reservation.cancellation_notice_seconds", 7200)
    await cloud.set_policy("reservation.late_refund_percent", 75)
    early, late, running, excused = [await diary.book(alice, 1, start, start + 2) for start in (5, 3, 1, 3)]
    await cloud.set_policy("reservation.late_refund_percent", 0)
    await diary.go_to(2)
    job = await alice.allocate(1, reservation_id=running["id"])

    assert [(await first(alice, each))["cancellation_fee"] for each in (early, late, running)] == [
        "0.00",
        "1.80",
        "0.90",
    ]
    costs = [
        (await alice.post(f"reservations/{each['id']}/cancel"))["cost"] for each in (early, late, running)
    ]
    by_staff = await cloud.admin.post(f"admin/reservations/{excused['id']}/cancel", {"reason": "Power cut"})
    assert (costs, by_staff["cost"], await money(alice)) == (["0.00", "1.80", "4.50"], "0.00", (D("93.7"), 0))
    assert (await alice.reaches(job, "released"))["reason_code"] == "booking_ended"
    await alice.refused(409, "invalid_transition", "POST", f"reservations/{late['id']}/cancel")
    report = await alice.items("billing/report", params={"group_by": "type", "since": diary.at(0)})
    assert {each["group"]["type"]: each["cost"] for each in report if D(each["cost"])} == {
        "cancellation": "2.70",
        "reservation": "3.60",
    }


async def test_seven_days_is_the_ceiling_for_a_booking_and_for_its_extension(cloud, node, alice, diary):
    await cloud.credit(alice, "2000")
    await diary.book(alice, 1, 1, 1 + 7 * 24)
    refusal = await diary.refused(alice, 400, "validation_error", 1, 1, 1 + 7 * 24 + 1 / 60)
    assert "reservation.max_duration_seconds" in refusal["message"]
    path = f"reservations/{(await diary.book(alice, 1, 1, 1 + 6 * 24))['id']}/extend"
    await alice.refused(400, "validation_error", "POST", path, {"seconds": 2 * 86400})
    assert (await alice.post(path, {"seconds": 86400}))["price"] == "604.80"


async def test_an_extension_moves_other_bookings_and_carries_the_work_in_it_along(cloud, alice, diary):
    node = await cloud.add_node(cards=2)
    bob = await cloud.new_user("bob")
    mine, theirs = await diary.book(alice, 1, 0, 2), await diary.book(bob, 1, 3, 4)
    await diary.book(bob, 2, 6, 7)
    job = await alice.allocate(1, reservation_id=mine["id"])

    path = f"reservations/{mine['id']}/extend"
    assert (await alice.post(path, {"end": diary.at(5)}))["price"] == "18.00"
    assert await cloud.events(theirs["id"]) == ["reservations.confirmed", "reservations.moved"]
    await until(lambda: node.workload(job).max_seconds, 5 * 3600)
    refusal = await alice.refused(409, "sku_unavailable", "POST", path, {"seconds": 7200})
    assert refusal["details"]["latest_end"] == diary.at(6, minutes=-1)
    await diary.go_to(4.9)
    assert await alice.status(job) == "active"
    await diary.go_to(5)
    assert await money(alice) == (82, 0)


async def test_bookings_are_moved_between_nodes_to_make_room(cloud, alice, diary):
    for name in ("n1", "n2"):
        await cloud.add_node(name, cards=2)
    one, filler, other = [await diary.book(alice, 1, 1, 2) for _ in range(3)]
    await alice.post(f"reservations/{filler['id']}/cancel")
    assert (await first(alice, one))["node_ids"] != (await first(alice, other))["node_ids"]

    await diary.book(alice, 2, 1, 2)
    assert (await first(alice, one))["node_ids"] == (await first(alice, other))["node_ids"]
    await diary.refused(alice, 409, "sku_unavailable", 1, 1, 2)


async def test_many_gpus_are_booked_as_whole_nodes_and_used_by_a_group(cloud, alice, diary):
    await cloud.credit(alice, "100")
    for name in ("n1", "n2", "n3"):
        await cloud.add_node(name)
    booked = await diary.book(alice, 16, 0, 2)
    assert (booked["nodes"], booked["price"]) == (2, "115.20")
    await diary.refused(alice, 400, "validation_error", 11, 0, 2)
    await diary.refused(alice, 409, "sku_unavailable", 2, 0, 2, nodes=2)

    group = await alice.post("allocation-groups", {"nodes": 2, "reservation_id": booked["id"]})
    assert (
        sorted(member["node_id"] for member in group["members"]) == (await first(alice, booked))["node_ids"]
    )
    assert group["gpus"] == 16


async def test_racing_bookings_get_each_gpu_once_and_a_repeat_is_held_once(cloud, node, alice, diary):
    other, body = await cloud.replica(), diary.asking(2, 1, 2)
    same = await asyncio.gather(*(alice.post("reservations", body, key="one") for _ in range(5)))
    replies = await asyncio.gather(
        *(api.send("POST", "reservations", body, key=key()) for api in [alice, alice.at(other)] * 5)
    )
    assert len({each["id"] for each in same}) == 1
    assert sorted(reply.status_code for reply in replies) == [201] * 3 + [409] * 7
    assert await money(alice) == (100, D("28.8"))


async def test_quotas_and_the_budget_of_its_own_month_limit_a_booking(cloud, node, alice, diary):
    await cloud.set_policy("quota.gpus_per_project", 3)
    await alice.post("budgets", {"amount": "12", "action": "refuse"})
    later = 24 * 40
    await diary.book(alice, 2, later, later + 1)
    await diary.refused(alice, 409, "quota_exceeded", 2, later + 0.5, later + 1)
    await diary.refused(alice, 402, "budget_exceeded", 2, later + 1, later + 2)
    await diary.book(alice, 3, 0, 1)
    await alice.refused(409, "quota_exceeded", "POST", "allocations", {"gpus": 1})


async def test_the_feed_shows_only_bookings_and_only_while_its_maker_may_see_them(cloud, node, alice, diary):
    member = await cloud.new_member("carol", "member")
    booked = await diary.book(alice, 2, 1, 2, name="talk", repeat="FREQ=DAILY;COUNT=2")
    await diary.book(await cloud.new_user("bob"), 1, 1, 2)
    await cloud.admin.post(
        f"admin/reservations/{booked['occurrences'][1]['id']}/cancel", {"reason": "a;b\nEND:VEVENT"}
    )
    feeds = [await api.post("calendar-feeds") for api in (alice, member)]

    reply = await Api(cloud).send("GET", feeds[1]["path"])
    assert reply.headers["content-type"].startswith("text/calendar")
    assert reply.content == (await alice.send("GET", "reservations.ics")).content
    events = icalendar.Calendar.from_ical(reply.content).walk("VEVENT")
    assert [(e["SUMMARY"], e["STATUS"], diary.hours(e["DTSTART"].dt.isoformat())) for e in events] == [
        ("talk: 2 x gpu", "CONFIRMED", 1),
        ("talk: 2 x gpu", "CANCELLED", 25),
    ]
    assert events[1]["DESCRIPTION"] == "a;b\nEND:VEVENT"

    token = feeds[0]["path"].partition("=")[2]
    await Api(cloud, token).refused(401, "token_invalid", "GET", "reservations")
    await alice.ok("DELETE", f"calendar-feeds/{feeds[0]['id']}")
    await alice.ok("DELETE", f"projects/{alice.user.default_project_id}/members/carol")
    for feed in feeds:
        await Api(cloud).refused(401, "token_invalid", "GET", feed["path"])
    assert token not in str(cloud.log)
