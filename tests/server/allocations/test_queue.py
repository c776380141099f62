from decimal import Decimal

from msgspec.structs import replace

from tests.rigs.cloud import gpus, until
from tests.rigs.money import told

HOUR = 3600


async def wait(api, gpus=1, **body):
    return await api.request(gpus, queue=True, command=["work"], **body)


async def order_of_starts(node, count):
    """Ends each command as it starts."""
    names = []
    for _ in range(count):
        [workload, *_] = await until(lambda: [each for each in node.driver.started if each.exit is None])
        names.append(workload.spec.name)
        workload.finish()
    return names


async def test_backfill_fills_the_gap_and_the_head_starts_when_it_was_told(cloud, node, alice, diary):
    await cloud.credit(alice, "1000")
    await alice.allocate(6, duration=2 * HOUR)
    head = await wait(alice, 8, duration=HOUR)
    assert (head["blocked_by"], head["expected_cost"]) == ({"gpus_busy": 1}, "28.80")
    assert head["expected_start"] == diary.at(2, minutes=1)

    asked = [{"gpus": 2, "duration": each} for each in (2 * HOUR, 2 * HOUR + 1)] + [{"gpus": 1}]
    quotes = [await alice.post("quotes", each) for each in asked]
    assert [(each["available"], each["blocked_by"], each["expected_start"]) for each in quotes] == [
        (True, {}, diary.at(0)),
        *[(False, {"queued_ahead": 1}, diary.at(3, minutes=2))] * 2,
    ]
    too_long = await wait(alice, 2, duration=3 * HOUR)
    assert (too_long["status"], too_long["expected_start"]) == ("requested", diary.at(3, minutes=2))
    short = await alice.allocate(2, duration=HOUR)
    refusal = await alice.refused(
        409, "sku_unavailable", "POST", f"allocations/{short['id']}/extend", {"seconds": HOUR + 1}
    )
    assert refusal["details"] == {"reasons": {"queued_ahead": 1}, "latest_end": diary.at(2)}

    await diary.go_to(2)
    assert (await alice.reaches(head, "active"))["started_at"] == diary.at(2)


async def test_a_head_behind_open_ended_work_closes_one_node_and_no_start_is_promised(cloud, node, alice):
    await cloud.add_node("n2")
    near, far = await alice.allocate(5), await alice.allocate(6)
    head = await wait(alice, 8)
    assert head["expected_start"] is None and "no time limit" in head["reason"]
    assert (await alice.allocate(2, duration=60))["node_id"] == far["node_id"] != near["node_id"]
    refusal = await alice.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1, "duration": 60})
    assert refusal["details"]["reasons"] == {"queued_ahead": 1, "gpus_busy": 1}


async def test_priority_orders_a_project_and_only_a_tier_outranks_other_tenants(cloud, alice):
    node, bob, carol = (
        await cloud.add_node(cards=1),
        await cloud.new_user("bob"),
        await cloud.new_user("carol"),
    )
    await cloud.set_policy("queue.tier", 1, org_id=carol.user.personal_org_id)
    await alice.allocate(name="first", command=["work"])
    await cloud.pass_time(minutes=10)
    await wait(alice, name="low", priority=-1)
    await wait(alice, name="plain")
    await wait(alice, name="urgent", priority=1000)
    await alice.ok("PATCH", f"allocations/{(await wait(alice, name='raised'))['id']}", {"priority": 5})
    await wait(bob, name="bob")
    await wait(carol, name="carol")
    await alice.refused(403, "insufficient_permissions", "PUT", "policies/queue.tier", {"value": 5})
    assert await order_of_starts(node, 7) == ["first", "carol", "bob", "urgent", "raised", "plain", "low"]


async def test_turns_go_by_the_decayed_use_of_orgs_and_then_of_projects(cloud, alice, admin):
    node, bob = await cloud.add_node(cards=1), await cloud.new_user("bob")
    await cloud.set_policy("queue.half_life_seconds", 86400)
    other = alice.within((await alice.post("projects", {"name": "other"}))["id"])

    async def use(api, hours):
        job = await api.allocate()
        await cloud.live_through(hours=hours)
        await api.reaches(await api.release(job), "released")

    async def turns():
        blocker = await admin.within(None).allocate()
        for name, api in {"alice": alice, "other": other, "bob": bob}.items():
            await wait(api, name=name)
        table = [(row["org"], row["project"]) for row in await admin.items("admin/queue")]
        await admin.reaches(await admin.release(blocker), "released")
        order = await order_of_starts(node, 3)
        await until(cloud.free_gpus)
        assert [
            {("alice", "default"): "alice", ("alice", "other"): "other"}.get(row, "bob") for row in table
        ] == order
        return order

    await cloud.credit(admin, "10")
    await use(alice, 8)
    await use(bob, 2)
    assert await turns() == ["bob", "other", "alice"]
    await cloud.set_policy("queue.org_weight", 5, org_id=alice.user.personal_org_id)
    assert await turns() == ["other", "alice", "bob"]
    await cloud.set_policy("queue.org_weight", 1, org_id=alice.user.personal_org_id)
    await cloud.live_through(days=4)
    await use(bob, 1)
    assert await turns() == ["other", "alice", "bob"]


async def test_gpus_that_come_free_together_are_shared_out(cloud, node, alice):
    bob, carol = await cloud.new_user("bob"), await cloud.new_user("carol")
    blocker = await carol.allocate(8)
    for api in [alice] * 8 + [bob] * 8:
        await wait(api)
    await carol.reaches(await carol.release(blocker), "released")
    assert [len(await api.items("allocations?status=requested")) for api in (alice, bob)] == [4, 4]


async def test_a_quota_holds_back_its_own_project_alone_and_spares_preemptible_work(cloud, node, alice):
    bob = await cloud.new_user("bob")
    await cloud.set_policy("quota.gpus_per_org", 3, org_id=alice.user.personal_org_id)
    running = await alice.allocate(2)
    await alice.refused(409, "quota_exceeded", "POST", "allocations", {"gpus": 4, "queue": True})
    await alice.refused(409, "quota_exceeded", "POST", "allocations", {"gpus": 2})
    held_back = await wait(alice, 2)
    assert held_back["reason_code"] == "quota" and "quota.gpus_per_org" in held_back["reason"]
    await bob.allocate(4)
    await alice.allocate(2, preemptible=True)
    await alice.release(running)
    await alice.reaches(held_back, "active")


async def test_a_long_queue_gets_estimates_that_are_near_the_truth_and_name_nobody(cloud, alice, diary):
    await cloud.add_node(cards=2)
    bob = await cloud.new_user("bob")
    await cloud.set_policy("queue.tier", 1, org_id=bob.user.personal_org_id)
    for _ in range(42):
        await wait(bob, duration=HOUR - 60, labels={"secret": "plan"})
    expected = [
        diary.hours(each["expected_start"]) for each in await bob.items("allocations?status=requested")
    ][::-1]
    truth = [1 + number // 2 for number in range(40)]
    assert expected[:32] == truth[:32]
    assert max(abs(a - b) for a, b in zip(expected, truth, strict=True)) <= 0.5
    quote = await alice.post("quotes", {"gpus": 1, "duration": HOUR})
    assert (quote["price"], diary.hours(quote["expected_start"])) == ("3.60", 21)
    assert not [word for word in ("bob", "secret", bob.user.personal_org_id) if word in str(quote)]


async def test_work_is_placed_by_memory_region_and_label(cloud, alice, admin):
    for name, memory_mib, price in (("t4", 15360, "1"), ("a100", 40960, "2"), ("h100", 81559, "5")):
        cards = [replace(gpu, memory_mib=memory_mib) for gpu in gpus(1, name)]
        await cloud.add_node(name, cards, labels={"model": name, "disk": "nvme" if name == "h100" else "hdd"})
        await admin.post(
            "admin/skus",
            {"name": name, "gpu_counts": [1], "hourly_price": price, "node_labels": {"model": name}},
        )
    await admin.ok("PATCH", "admin/skus/gpu", {"hourly_price": "9"})
    await admin.ok("PATCH", "admin/nodes/a100", {"region": "north"})

    wishes = [
        {},
        {"gpu_memory_mib": 38146},
        {"gpu_memory_mib": 76293},
        {"region": "north"},
        {"node_labels": {"disk": "nvme"}},
    ]
    assert [(await alice.post("quotes", each))["sku"] for each in wishes] == [
        "t4",
        "a100",
        "h100",
        "a100",
        "h100",
    ]
    assert (await alice.allocate(gpu_memory_mib=50000))["gpu_ids"] == ["h100-0"]
    assert (await alice.allocate(region="north"))["gpu_ids"] == ["a100-0"]
    for wish in ({"gpu_memory_mib": 100000}, {"region": "south"}):
        await alice.refused(409, "sku_unavailable", "POST", "allocations", wish | {"queue": True})
        assert (await alice.post("quotes", wish))["reason_code"] == "sku_unavailable"


async def test_preemptible_work_is_cheaper_gets_its_grace_and_runs_again_with_one_log(cloud, node, alice):
    bob = await cloud.new_user("bob")
    cheap = await alice.allocate(8, preemptible=True, requeue=True, command=["train"])
    attempt = node.workload(cheap)
    attempt.obeys_stop = False
    attempt.write(b"first\n")
    await cloud.pass_time(seconds=100)
    assert (await bob.post("quotes", {"gpus": 1}))["available"]

    job = await bob.request(1, command=["work"])
    assert (job["status"], job["reason_code"]) == ("requested", "preempting")
    await until(lambda: attempt.stop_asked)
    assert (attempt.grace_seconds, await bob.status(job)) == (30, "requested")
    await cloud.pass_time(seconds=20)
    attempt.finish(0)
    await bob.reaches(job, "active")
    assert ((await alice.reread(cheap))["cost"], await alice.status(cheap)) == ("0.40", "requested")
    await told(alice, "allocation.preempted")

    node.workload(job).finish()
    assert (await alice.reaches(cheap, "active"))["attempts"] == 2
    node.driver.started[-1].write(b"second\n")
    await cloud.pass_time(seconds=50)
    node.driver.started[-1].finish(3)
    cheap = await alice.reaches(cheap, "released")
    assert (cheap["exit_code"], cheap["cost"], await alice.balance()) == (3, "0.60", Decimal("99.4"))
    logs = [(await alice.send("GET", f"allocations/{cheap['id']}/logs?offset={at}")).text for at in (0, 8)]
    assert logs == ["first\nsecond\n", "cond\n"]


async def test_releasing_work_that_is_being_preempted_stops_it_from_coming_back(cloud, node, alice):
    cheap = await alice.allocate(8, preemptible=True, requeue=True)
    node.workload(cheap).obeys_stop = False
    job = await alice.request(1)
    await alice.reaches(cheap, "releasing")
    await alice.release(cheap)
    node.workload(cheap).finish(143)
    await alice.reaches(job, "active")
    assert await alice.status(cheap) == "released"


async def test_preemptible_work_uses_booked_gpus_until_their_owner_wants_them(cloud, node, alice, diary):
    bob = await cloud.new_user("bob")
    booked = await diary.book(bob, 8, 1, 2)
    on_time = await bob.request(4, reservation_id=booked["id"])
    await alice.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1})
    guests = [await alice.allocate(4, preemptible=True) for _ in range(2)]

    await diary.go_to(1, seconds=-30)
    assert (await alice.reaches(guests[1], "released"))["reason_code"] == "preempted"
    await alice.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1, "preemptible": True})
    await diary.go_to(1)
    assert (await bob.reaches(on_time, "active"))["started_at"] == diary.at(1)
    assert await alice.status(guests[0]) == "active"
    assert (await bob.allocate(4, reservation_id=booked["id"]))["gpu_ids"] == guests[0]["gpu_ids"]


async def test_among_many_projects_the_few_that_fit_are_backfilled_in_their_order(cloud, node, alice):
    await alice.allocate(5, duration=2 * HOUR)
    holder = await alice.allocate(3, duration=HOUR)
    projects = [alice.within((await alice.post("projects", {"name": f"p{n}"}))["id"]) for n in range(12)]
    for project in projects:
        await wait(project, 8, duration=HOUR)
        await wait(project, 1, duration=3 * HOUR)
    for number, minutes in ((11, 5), (3, 90), (9, 20), (3, 30), (10, 40)):
        await wait(projects[number], 1, duration=60 * minutes, name=f"p{number}-{minutes}")

    await alice.reaches(await alice.release(holder), "released")
    await until(lambda: len(node.driver.started), 5)
    assert [each.spec.name for each in node.driver.started[2:]] == ["p3-30", "p9-20", "p10-40"]


async def test_a_waiter_whose_variables_cannot_be_opened_fails_alone(cloud, node, alice):
    holder = await alice.allocate(8)
    damaged, sound = await wait(alice, env={"A": "b"}), await wait(alice)
    await cloud.db.pool.execute("UPDATE allocations SET sealed_env = 'lost:key' WHERE id = $1", damaged["id"])
    await alice.release(holder)
    await alice.reaches(sound, "active")
    assert (await alice.reread(damaged))["reason_code"] == "secret_unreadable"


async def test_many_markets_of_one_tenant_neither_unprotect_nor_mislead_another(cloud, alice, diary):
    labels = {f"k{n}": "v" for n in range(10)}
    await cloud.add_node("a")
    await cloud.add_node("b", cards=1, labels=labels)
    eve, bob = await cloud.new_user("eve"), await cloud.new_user("bob")
    for tier, person in enumerate((alice, eve), 1):
        await cloud.set_policy("queue.tier", tier, org_id=person.user.personal_org_id)
    await eve.allocate(node_labels=labels)
    await alice.allocate(4, duration=600)
    for key in [*labels] * 4:
        await wait(eve, node_labels={key: "v"})
    head = await wait(alice, 8, duration=HOUR, node_labels={}, region="default")
    await bob.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 1, "duration": 24 * HOUR})

    await cloud.admin.ok("PATCH", "admin/nodes/b", {"region": "far"})
    assert (await alice.reread(head))["expected_start"] == diary.at(minutes=11)


async def test_an_estimate_counts_those_who_wait_for_the_same_gpus_under_another_sku(
    cloud, node, alice, admin, diary
):
    await admin.post("admin/skus", {"name": "other", "gpu_counts": [8], "hourly_price": "0"})
    await alice.allocate(8, duration=HOUR - 60)
    await wait(alice, 8, sku="other", duration=10 * HOUR - 60)
    assert (await alice.post("quotes", {"sku": "gpu", "duration": 60}))["expected_start"] == diary.at(11)


async def test_preemptible_work_is_told_to_wait_for_its_own_kind(cloud, node, alice, diary):
    await alice.allocate(8, preemptible=True, duration=HOUR)
    asked = {"gpus": 8, "preemptible": True, "duration": HOUR - 60}
    assert (await alice.request(**asked, queue=True))["expected_start"] == diary.at(1)
    assert (await alice.post("quotes", asked))["expected_start"] == diary.at(2)


async def test_a_quote_knows_that_an_earlier_request_waits_for_the_quota(cloud, node, alice):
    await cloud.set_policy("quota.gpus_per_project", 4)
    await alice.allocate(2)
    await wait(alice, 4)
    assert (await alice.post("quotes", {"gpus": 1}))["reason_code"] == "quota"
    await alice.refused(409, "quota_exceeded", "POST", "allocations", {"gpus": 1})


async def test_a_start_that_no_calendar_has_is_left_out(cloud, node, alice, monkeypatch):
    async def far_off(*_):
        return [1e13]

    await alice.allocate(8, duration=HOUR)
    monkeypatch.setattr("gpuaas.server.allocations.forecast.starts", far_off)
    assert (await wait(alice))["expected_start"] is None
