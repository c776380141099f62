from decimal import Decimal

from msgspec.structs import replace

from gpuaas.server.overview import alerts
from tests.rigs.cloud import until


def figures(overview, *names):
    return [Decimal(overview[name]) for name in names]


async def test_an_empty_cloud_has_an_overview(admin):
    found = await admin.get("admin/overview")

    assert (found["nodes"], found["alerts"], found["longest_wait_seconds"]) == ({}, [], None)
    assert [hour["gpu_hours"] for hour in found["hours"]] == [0] * 24


async def test_the_overview_counts_use_waiters_and_revenue_up_to_this_moment(cloud, node, alice, admin):
    await alice.allocate(2)
    short = await alice.allocate(1)
    await cloud.live_through(minutes=30)
    await alice.release(short)
    await alice.reaches(short, "released")
    waiter = await alice.request(8, queue=True)
    await cloud.live_through(minutes=75)

    found = await admin.get("admin/overview")

    assert (found["nodes"], found["slots"]) == ({"active": 1}, {"in_use": 2, "available": 6})
    assert found["allocations"] == {"active": 1, "requested": 1}
    assert figures(found, "total_gpus", "used_gpus", "waiting", "longest_wait_seconds") == [8, 2, 1, 4500]
    spent = 100 - await alice.balance()
    assert figures(found, "revenue_last_day", "revenue_this_month") == [spent, spent] == [Decimal("14.4")] * 2
    assert Decimal(found["hourly_revenue"]) == Decimal("7.2")
    assert [(hour["gpu_hours"], Decimal(hour["revenue"])) for hour in found["hours"][-3:]] == [
        (0, 0),
        (2.5, 9),
        (1.5, Decimal("5.4")),
    ]
    assert [(sku["sku"], sku["free_gpus"]) for sku in found["skus"]] == [("gpu", 6)]
    assert (found["alerts"][0]["kind"], found["alerts"][0]["resource_id"]) == ("long_wait", waiter["id"])


async def test_alerts_come_worst_first_and_go_with_their_cause(cloud, node, admin, monkeypatch):
    other = await cloud.add_node("n2")

    async def kinds():
        return [(alert["kind"], alert["severity"]) for alert in (await admin.get("admin/overview"))["alerts"]]

    # The test's clock is a day behind the nodes'.
    usual = await kinds()
    node.inventory = replace(node.inventory, gpus=node.inventory.gpus[1:])
    await node.probe()
    await other.disconnect()
    await until(kinds, [("node_offline", "critical"), ("slots_missing", "warning"), *usual])

    monkeypatch.setattr(alerts, "_WORST", alerts._WORST.replace("LIMIT 50", "LIMIT 1"))
    found = await admin.get("admin/overview")
    assert found["more_alerts"] == 1 + len(usual)
    assert found["alerts"][0]["message"].startswith("n2 is offline.")
    monkeypatch.undo()

    await other.connect()
    assert await kinds() == [("slots_missing", "warning"), *usual]


async def test_the_fleet_shows_who_is_on_each_slot(cloud, node, alice, admin):
    job = await alice.allocate(2)
    await admin.post("admin/nodes", {"name": "A-spare"})

    spare, used = await admin.items("admin/fleet")

    assert (spare["name"], spare["slots"], used["status"], len(used["slots"])) == ("A-spare", [], "active", 8)
    assert [slot for slot in used["slots"] if slot["status"] != "available"] == [
        {"unit_id": unit, "status": "in_use", "allocation_id": job["id"], "allocation_name": job["name"]}
        for unit in job["gpu_ids"]
    ]
    for path in ("admin/fleet", "admin/nodes"):
        for query, names in (({"search": "a-SP"}, ["A-spare"]), ({"status": "active,offline"}, ["n1"])):
            assert [each["name"] for each in await admin.items(path, params=query)] == names
        await admin.refused(400, "validation_error", "GET", path, params={"status": "asleep"})


async def test_the_timeline_has_past_work_bookings_and_maintenance(cloud, node, alice, admin, diary):
    job = await alice.allocate(2, name="train")
    await diary.go_to(1)
    await alice.release(job)
    await alice.reaches(job, "released")
    await diary.go_to(2)
    booking = await diary.book(alice, 4, 3, 5)
    window = {"node": "n1", "start": diary.at(8), "end": diary.at(9), "reason": "new fans"}
    window = await admin.post("admin/maintenance-windows", window)
    await admin.post("admin/nodes", {"name": "spare"})

    claims = await admin.items("admin/claims", params={"since": diary.at(0)})

    assert [
        (each["kind"], each["resource_id"], each["name"], each["project_name"], len(each["unit_ids"]))
        for each in claims
    ] == [
        ("allocation", job["id"], "train", "default", 2),
        ("reservation", booking["id"], booking["name"], "default", 4),
        ("maintenance", window["id"], "new fans", None, 8),
    ]
    assert [diary.hours(each["start"]) for each in claims] == [0, 3, 8]
    assert (diary.hours(claims[0]["end"]), claims[0]["unit_ids"]) == (1, job["gpu_ids"])
    assert await admin.items("admin/claims", params={"node": "n1"}) == claims[1:]
    assert await admin.items("admin/claims", params={"until": diary.at(7)}) == claims[:2]
    assert await admin.items("admin/claims", params={"node": "spare"}) == []
    for query in ({"since": diary.at(2), "until": diary.at(1)}, {"until": diary.at(24 * 100)}):
        await admin.refused(400, "validation_error", "GET", "admin/claims", params=query)
    await admin.refused(404, "node_not_found", "GET", "admin/claims", params={"node": "nowhere"})
