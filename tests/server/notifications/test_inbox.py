from gpuaas.agent.drivers.base import StartFailed
from gpuaas.server.notifications import inbox, rules
from tests.rigs.cloud import until
from tests.rigs.receivers import outbox_read


async def heard(cloud, user, about=""):
    await outbox_read(cloud)
    return [
        (each["type"], each["title"])
        for each in reversed(await user.items("notifications"))
        if each["type"].startswith(about)
    ]


async def test_the_owner_hears_of_a_start_after_a_wait_and_not_of_a_job_that_went_as_asked(
    cloud, node, admin, alice
):
    job = await alice.allocate(command=["true"])
    node.workload(job).finish()
    await alice.reaches(job, "released")
    box = await alice.allocate()
    await alice.release(box)
    await alice.reaches(box, "released")
    assert (await heard(cloud, alice, "allocation"), await heard(cloud, admin)) == ([], [])

    first = await alice.allocate(8)
    waiters = [await alice.request(queue=True, name="box"), await alice.request(queue=True, command=["true"])]
    cloud.clock.advance(minutes=1)
    await alice.release(first)
    for waiter in waiters:
        await alice.reaches(waiter, "active")
    assert await heard(cloud, alice, "allocation") == [("allocation.started", "box has started")]


async def test_the_owner_hears_why_it_failed_was_released_or_was_lost(cloud, node, admin, alice):
    bob = await cloud.new_user("bob")
    forced, lost = await alice.allocate(name="forced"), await alice.allocate(name="lost")
    node.driver.start_failure = StartFailed("sandbox_failed", "No room on the disk.")
    await alice.reaches(await alice.request(name="failed"), "failed")
    await admin.post(f"admin/allocations/{forced['id']}/force-release", {"reason": "Maintenance"})
    await alice.reaches(forced, "released")
    await node.disconnect()
    await cloud.pass_time(hours=25)
    await alice.reaches(lost, "released")

    assert await heard(cloud, alice, "allocation") == [
        ("allocation.failed", "failed could not start"),
        ("allocation.ended", "forced was released"),
        ("allocation.ended", "lost has ended"),
    ]
    gone, released, failure, _credit = await alice.items("notifications")
    assert (gone["resource_id"], failure["text"]) == (lost["id"], "No room on the disk.")
    assert "Maintenance" in released["text"]
    assert await heard(cloud, bob, "allocation") == []


async def test_those_who_manage_an_org_hear_of_its_money_and_its_members_do_not(cloud, node, admin):
    poor, member = await cloud.new_user("poor", credit=None), await cloud.new_user("member", credit=None)
    await admin.ok("PUT", f"admin/orgs/{poor.user.personal_org_id}/members/member", {"role": "member"})
    await cloud.credit(poor, "0.10")
    job = await poor.allocate()
    await cloud.live_through()
    await cloud.live_through(minutes=3)
    await poor.reaches(job, "released")
    credited, *warnings, depleted = await heard(cloud, poor, "balance")
    assert [kind for kind, _ in warnings] == ["balance.low", "balance.stop_pending"]
    assert credited[0] == "balance.credited" and credited[1].endswith("was credited 0.10 USD")
    assert depleted[0] == "balance.depleted"
    assert await heard(cloud, member) == []


async def test_staff_hear_once_of_a_node_that_stays_offline_and_not_of_a_blip(cloud, node, admin, alice):
    ops = await cloud.new_user("ops", role="ops", credit=None)
    for minutes, times in ((1, 0), (3, 1), (3, 2)):
        await node.disconnect()
        cloud.clock.advance(minutes=minutes)
        for _ in range(2):
            await rules.notify_of_offline_nodes(cloud.db)
        await node.connect()
        for staff in (admin, ops):
            assert await heard(cloud, staff) == [("node.offline", "The node n1 is offline")] * times
    assert await heard(cloud, alice, "node") == []


async def test_staff_hear_of_a_missing_gpu_and_a_failed_clean_up(cloud, node, admin, alice):
    job = await alice.allocate()
    node.workload(job).leftover = "A process is stuck."
    await alice.release(job)
    await alice.reaches(job, "release_failed")
    gone = node.inventory.gpus.pop()
    await node.probe()
    assert {kind for kind, _ in await heard(cloud, admin)} == {"node.cleanup_failed", "node.gpu_missing"}
    assert any(gone.id in each["text"] for each in await admin.items("notifications"))


async def test_read_state_is_kept_and_is_its_owners_alone(cloud, admin, alice):
    for amount in ("1.00", "2.00"):
        await cloud.credit(alice, amount)
    await outbox_read(cloud)
    newest, *others = await alice.items("notifications")
    path = f"notifications/{newest['id']}"
    await admin.refused(404, "notification_not_found", "PATCH", path, {"read": True})
    assert (await admin.post("notifications/read"))["count"] == 0

    assert (await alice.ok("PATCH", path, {"read": True}))["read_at"]
    assert await alice.items("notifications?unread=true") == others
    assert (await alice.post("notifications/read"))["count"] == 2
    await alice.ok("PATCH", path, {"read": False})
    assert await alice.items("notifications?unread=true") == [newest]

    await alice.refused(404, "notification_not_found", "PATCH", "notifications/nonsense", {"read": True})
    await alice.refused(400, "validation_error", "PATCH", path, {"read": "maybe"})
    cloud.clock.advance(days=91)
    await inbox.forget_old_notifications(cloud.db)
    assert await alice.items("notifications") == []


async def test_a_preference_silences_one_type_for_one_user(cloud, alice):
    bob = await cloud.new_user("bob", credit=None)
    await until(lambda: alice.items("notifications"))
    path = "notifications/preferences/balance.credited"
    await alice.ok("PATCH", path, {"in_app": False})
    await alice.ok("PATCH", path, {"email": False})
    changed = [
        each
        for each in await alice.items("notifications/preferences")
        if not (each["in_app"] or each["email"])
    ]
    assert [each["type"] for each in changed] == ["balance.credited"]
    for user in (alice, bob):
        await cloud.credit(user, "1.00")
    assert (len(await heard(cloud, alice)), len(await heard(cloud, bob))) == (1, 1)
    await alice.refused(404, "notification_type_not_found", "PATCH", "notifications/preferences/x", {})
