"""MIG instances and time-shares, from the mock nvidia-smi through the agent to what is sold."""

import asyncio
import os

import pytest
from msgspec.structs import replace

from gpuaas.agent.discovery import Discovery
from gpuaas.server.kit.ids import new_id
from gpuaas.server.scheduling import calendar, recutting
from tests.rigs.cloud import until
from tests.rigs.components import shared_data
from tests.rigs.mig import MigMachine, write_minors

WHOLE = {"kind": "whole"}
HALVES = {"kind": "shared", "shares": 2}


def mig(*profiles):
    return {"kind": "mig", "profiles": profiles}


def route(gpu="GPU-a"):
    return f"admin/nodes/n1/gpus/{gpu}/recut"


async def sell(admin, name, kind, profile=""):
    body = {"name": name, "gpu_counts": [1], "hourly_price": "1", "slot_kind": kind, "slot_profile": profile}
    return await admin.post("admin/skus", body)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return MigMachine(tmp_path / "machine", monkeypatch)


@pytest.fixture
async def node(cloud, admin, machine):
    node = await cloud.invite()
    node.scan, node.cut = machine.scan, machine.cut
    await node.connect()
    await sell(admin, "small", "mig", "1g.10gb")
    await sell(admin, "large", "mig", "3g.40gb")
    await sell(admin, "share", "shared")
    return node


async def card(node):
    return next(gpu for gpu in (await node.details())["gpus"] if gpu["gpu_id"] == "GPU-a")


async def slots(node, *fields):
    found = [slot for slot in (await node.details())["slots"] if slot["gpu_id"] == "GPU-a"]
    return sorted(tuple(slot[field] for field in fields) for slot in found)


async def reaches(node, status):
    async def read():
        return (await card(node))["status"]

    await until(read, status)
    return await card(node)


async def recut(admin, node, layout, status="ready"):
    await admin.post(route(), layout)
    return await reaches(node, status)


async def none_left(api, sku, gpus=1):
    await api.refused(409, "sku_unavailable", "POST", "allocations", {"sku": sku, "gpus": gpus})


async def end(api, job):
    await api.release(job)
    await api.reaches(job, "released")


async def book_tomorrow(cloud):
    """Claims one of GPU-a's slots."""
    slot_id = await cloud.db.value("SELECT id FROM slot_states WHERE gpu_id = 'GPU-a' ORDER BY id")
    await cloud.db.pool.execute(
        """WITH claim AS (
               INSERT INTO claims (id, node_id, during, cpu_millis, memory_mib, disk_mib)
               SELECT $1, id, tstzrange($3::timestamptz + '1 day', $3::timestamptz + '2 days'), 0, 0, 0 FROM nodes
               RETURNING during)
           INSERT INTO claim_slots (claim_id, slot_id, during) SELECT $1, $2, during FROM claim""",
        *(new_id(), slot_id, cloud.clock.now()),
    )


async def cancel_bookings(cloud):
    await cloud.db.pool.execute("UPDATE claim_slots SET live = false; UPDATE claims SET live = false")


async def test_a_recorded_a100_sells_four_slices_and_is_not_also_sold_whole(
    cloud, admin, alice, tmp_path, monkeypatch
):
    report = shared_data("nvidia-smi-xml/a100-sxm4-v12.xml")
    uuid = report.read_text().partition("<uuid>")[2].partition("<")[0]
    lines = [f"GPU 0: A100 (UUID: {uuid})", *(f"  MIG 1g.20gb Device {n}: (UUID: MIG-{n})" for n in range(4))]
    tool = tmp_path / "nvidia-smi"
    tool.write_text(
        f"#!/bin/sh\n[ $1 = -q ] && exec cat {report}\nprintf '%s\\n' '" + "' '".join(lines) + "'\n"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    write_minors(tmp_path)
    node = await cloud.add_node(cards=(await Discovery(tmp_path, procfs=tmp_path).scan()).gpus)
    assert (await sell(admin, "slice", "mig", "1g.20gb"))["gpu_memory_mib"] == 19968

    [shown] = await alice.items("nodes")
    assert [shown[count] for count in ("total_gpus", "free_gpus", "total_parts", "free_parts")] == [
        1,
        0,
        4,
        4,
    ]
    await none_left(alice, "gpu")
    granted = [node.workload(await alice.allocate(sku="slice")).gpus[0] for _ in range(4)]
    assert sorted((gpu.uuid, gpu.memory_mib) for gpu in granted) == [(f"MIG-{n}", 19968) for n in range(4)]
    await none_left(alice, "slice")


async def test_a_gpu_is_cut_sold_by_profile_and_made_whole_again(cloud, node, admin, alice, machine):
    await recut(admin, node, mig("1g.10gb", "3g.40gb", "1g.10gb"))
    assert machine.card()["instances"] == [[1, "3g.40gb"], [2, "1g.10gb"], [3, "1g.10gb"]]
    free = {row["sku"]: row["free_gpus"] for row in await alice.items("availability")}
    assert free == {"gpu": 1, "small": 2, "large": 1, "share": 0}
    await none_left(alice, "gpu", 2)

    job = await alice.allocate(sku="large")
    [granted] = node.workload(job).gpus
    assert (job["gpu_ids"], job["isolated"], granted.uuid) == (["GPU-a/3g.40gb-1"], True, "MIG-a-1")
    assert granted.device_files == [
        "/dev/nvidia1",
        *(f"/dev/nvidia-caps/nvidia-cap{n}" for n in (1010, 1011)),
    ]
    await none_left(alice, "large")
    assert "in use" in (await admin.refused(409, "gpu_in_use", "POST", route(), WHOLE))["message"]

    await end(alice, job)
    await recut(admin, node, WHOLE)
    await none_left(alice, "small")
    assert sorted((await alice.allocate(2))["gpu_ids"]) == ["GPU-a", "GPU-b"]
    history = [event for event in await cloud.events((await node.details())["id"]) if "gpu" in event]
    assert history == ["nodes.gpu_recutting", "nodes.gpu_recut"] * 2


async def test_time_shares_are_labelled_need_no_node_and_outlast_reports(cloud, node, admin, alice):
    await node.disconnect()
    await recut(admin, node, HALVES)
    written = "SELECT array_agg(xmin::text ORDER BY id) FROM (SELECT xmin, id FROM slots UNION ALL "
    written += "SELECT xmin, id FROM devices) each"
    before = await cloud.db.value(written)
    await node.connect()
    await node.probe()
    assert await cloud.db.value(written) == before

    assert await slots(node, "profile", "memory_mib", "isolated") == [("1/2", 40960, False)] * 2
    assert [sku["name"] for sku in await alice.items("skus") if not sku["isolated"]] == ["share"]
    assert [row["sku"] for row in await alice.items("availability") if not row["isolated"]] == ["share"]
    await sell(admin, "quarter", "shared", "1/4")
    await none_left(alice, "quarter")
    await none_left(alice, "gpu", 2)
    for job in [await alice.allocate(sku="share") for _ in range(2)]:
        [granted] = node.workload(job).gpus
        assert (job["isolated"], granted.uuid, granted.device_files) == (False, "GPU-a", ["/dev/nvidia1"])
    await none_left(alice, "share")


async def test_a_recut_under_way_sells_nothing_and_survives_restarts(cloud, node, admin, alice):
    await node.stop_agent()
    cut, began = node.cut, asyncio.Event()

    async def die_half_way(gpu_id, profiles):
        await cut(gpu_id, profiles[:1])
        began.set()
        await asyncio.Event().wait()

    node.cut = die_half_way
    await admin.post(route(), mig("1g.10gb", "1g.10gb"))
    await node.connect()
    await began.wait()
    assert await slots(node, "status") == [("recutting",)]
    await none_left(alice, "gpu", 2)
    await admin.refused(409, "invalid_transition", "POST", route(), WHOLE)

    await node.stop_agent()
    await cloud.restart()
    node.cut = cut
    await node.connect()
    await reaches(node, "ready")
    assert await slots(node, "profile", "status") == [("1g.10gb", "available")] * 2


async def test_a_failed_recut_says_why_and_another_one_mends_it(node, admin, alice, machine):
    machine.set(held_open=True)
    assert "waiting for a reset" in (await recut(admin, node, mig("1g.10gb"), "recut_failed"))["error"]
    await node.probe()
    assert await slots(node, "status") == [("recut_failed",)]
    await none_left(alice, "gpu", 2)

    assert (await recut(admin, node, WHOLE))["error"] is None
    assert machine.card()["pending"] is False
    await alice.allocate(2)


async def test_a_recut_that_is_not_answered_fails_and_a_late_answer_still_counts(cloud, node, admin):
    await node.stop_agent()
    cut, began, go_on = node.cut, asyncio.Event(), asyncio.Event()

    async def slowly(*order):
        began.set()
        await go_on.wait()
        await cut(*order)

    node.cut = slowly
    await node.connect()
    await admin.post(route(), mig("1g.10gb"))
    await began.wait()
    await cloud.live_through(minutes=11)
    await recutting.tend_layouts(cloud.db)
    assert "did not confirm" in (await card(node))["error"]
    assert await cloud.db.value("SELECT count(*) FROM node_tasks") == 0

    go_on.set()
    await reaches(node, "ready")
    assert await slots(node, "profile", "status") == [("1g.10gb", "available")]


async def test_a_booked_gpu_is_not_recut_and_gets_its_slots_back_after_a_reboot(cloud, node, admin, machine):
    layout = mig("1g.10gb", "3g.40gb")
    await recut(admin, node, layout)
    before = await slots(node, "id", "profile", "status")
    await book_tomorrow(cloud)
    assert "booked until" in (await admin.refused(409, "gpu_in_use", "POST", route(), WHOLE))["message"]

    machine.reboot()
    machine.set(permitted=False)
    await node.probe()
    await recutting.tend_layouts(cloud.db)
    assert "as root" in (await reaches(node, "recut_failed"))["error"]
    assert await slots(node, "kind", "status") == [("mig", "recut_failed")] * 2
    await admin.refused(409, "gpu_in_use", "POST", route(), WHOLE)
    machine.set(permitted=True)
    await recut(admin, node, layout)

    machine.reboot()
    await node.probe()
    await recutting.tend_layouts(cloud.db)
    await reaches(node, "ready")
    assert await slots(node, "id", "profile", "status") == before
    assert await slots(node, "unit_id") == [("GPU-a/1g.10gb-6",), ("GPU-a/3g.40gb-5",)]
    await cancel_bookings(cloud)


async def test_a_card_that_is_cut_by_hand_under_a_tenant_is_not_sold_again_until_the_tenant_leaves(
    cloud, node, alice, machine
):
    job = await alice.allocate(2)
    machine.cut_by_hand({1: "1g.10gb"})
    await node.probe()
    await recutting.tend_layouts(cloud.db)
    assert await slots(node, "kind", "status") == [("whole", "missing")]
    await none_left(alice, "small")

    await end(alice, job)
    await recutting.tend_layouts(cloud.db)
    [(small_id, unit_id)] = await slots(node, "id", "unit_id")
    assert unit_id == "GPU-a/1g.10gb-1"

    machine.cut_by_hand({1: "3g.40gb"})
    await node.probe()
    await recutting.tend_layouts(cloud.db)
    [(slot_id, profile)] = await slots(node, "id", "profile")
    assert (profile, slot_id != small_id) == ("3g.40gb", True)


async def test_an_instance_keeps_its_slot_when_its_neighbour_goes(cloud, node, alice, machine):
    machine.cut_by_hand({1: "1g.10gb", 2: "1g.10gb"})
    await node.probe()
    await recutting.tend_layouts(cloud.db)
    assert (await card(node))["profiles"] == ["1g.10gb"] * 2
    jobs = {job["gpu_ids"][0]: job for job in [await alice.allocate(sku="small") for _ in range(2)]}
    await end(alice, jobs["GPU-a/1g.10gb-1"])

    machine.cut_by_hand({2: "1g.10gb"})
    await node.probe()
    await recutting.tend_layouts(cloud.db)
    assert await slots(node, "unit_id", "status") == [("GPU-a/1g.10gb-2", "in_use")]


async def test_a_failing_card_keeps_its_layout(cloud, machine):
    machine.cut_by_hand({1: "1g.10gb"})
    inventory = await machine.scan()
    node = await cloud.add_node(cards=inventory.gpus)

    dead = replace(inventory.gpus[0], healthy=False, mig_enabled=False, mig_devices=[])
    node.inventory = replace(inventory, gpus=[dead, inventory.gpus[1]])
    await node.probe()
    assert ((await card(node))["status"], await slots(node, "kind", "status")) == (
        "ready",
        [("mig", "quarantined")],
    )


async def test_of_a_recut_and_an_allocation_that_race_exactly_one_wins(cloud, admin, alice):
    await cloud.add_node(cards=1)
    waiting = """SELECT count(*) >= $1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""

    async def race(*requests):
        await until(lambda: cloud.db.value("SELECT count(*) FROM pgqueuer"), 0)
        racers = []
        async with cloud.db.transaction() as tx:
            await calendar.lock(tx)
            for api, path, body in requests:
                racers.append(asyncio.create_task(api.send("POST", path, body)))
                await until(lambda: cloud.db.value(waiting, len(racers)))
        return await asyncio.gather(*racers)

    cut, rent = (admin, route("GPU-n1-0"), HALVES), (alice, "allocations", {"sku": "gpu", "gpus": 1})
    for requests in [(cut, rent), (rent, cut)]:
        replies = await race(*requests)
        assert sorted(reply.status_code for reply in replies) == [202, 409]
        if (rented := replies[requests.index(rent)]).is_success:
            await end(alice, rented.json())
        await admin.post(route("GPU-n1-0"), WHOLE)


async def test_bad_layouts_and_skus_are_refused_with_the_cause(cloud, admin):
    node = await cloud.add_node(cards=2)
    for body, cause in [
        (mig("1g"), "such as 1g.10gb"),
        (mig("1c.3g.40gb"), "such as 1g.10gb"),
        (mig("4g.40gb", "4g.40gb"), "8 compute slices"),
        ({"kind": "mig"}, "takes profiles"),
        (WHOLE | {"shares": 2}, "takes neither"),
        (HALVES | {"shares": 1}, "shares"),
    ]:
        assert (
            cause
            in (await admin.refused(400, "validation_error", "POST", route("GPU-n1-0"), body))["message"]
        )
    await admin.refused(404, "gpu_not_found", "POST", route("GPU-z"), WHOLE)
    node.inventory = replace(node.inventory, gpus=[replace(node.inventory.gpus[0], id="AMD-0", vendor="amd")])
    await node.probe()
    await admin.refused(409, "mig_unsupported", "POST", route("AMD-0"), mig("1g.10gb"))
    await admin.refused(409, "invalid_transition", "POST", route("GPU-n1-0"), HALVES)

    for fields, cause in [
        ({"slot_kind": "mig"}, "MIG profile"),
        ({"slot_profile": "1g.10gb"}, "needs a slot_kind"),
        ({"slot_kind": "shared", "slot_profile": "1/1"}, "from 1/2"),
        ({"slot_kind": "shared", "gpu_counts": [1, 2]}, "one to an allocation"),
    ]:
        body = {"name": "x", "gpu_counts": [1], "hourly_price": "1"} | fields
        assert cause in (await admin.refused(400, "validation_error", "POST", "admin/skus", body))["message"]
    await sell(admin, "share", "shared")
    await admin.refused(400, "validation_error", "PATCH", "admin/skus/share", {"gpu_counts": [0]})
