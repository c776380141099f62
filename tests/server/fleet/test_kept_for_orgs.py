async def test_a_sku_that_is_kept_for_some_orgs_does_not_exist_for_others(cloud, node, admin, alice):
    bob = await cloud.new_user("bob")
    kept = [alice.user.personal_org_id, admin.user.personal_org_id]
    await admin.post("admin/skus", {"name": "cheap", "gpu_counts": [1], "hourly_price": "1", "org_ids": kept})

    assert (await alice.get("skus/cheap"))["org_ids"] == kept[:1]
    assert [(await person.post("allocations", {}))["sku"] for person in (alice, bob)] == ["cheap", "gpu"]
    await bob.refused(404, "sku_not_found", "POST", "allocations", {"sku": "cheap"})
    await bob.refused(404, "sku_not_found", "GET", "skus/cheap")
    assert "cheap" not in str(await bob.items("skus") + await bob.items("availability"))


async def test_a_kept_node_serves_only_its_orgs_and_others_waiting_do_not_hold_it_up(
    cloud, node, admin, alice
):
    bob, kept = await cloud.new_user("bob"), await cloud.add_node("kept")
    await admin.ok("PATCH", "admin/nodes/kept", {"org_ids": [alice.user.personal_org_id]})
    assert [each["name"] for each in await bob.items("nodes")] == ["n1"]
    assert (await bob.items("availability"))[0]["total_gpus"] == 8

    await bob.allocate(7)
    waiter = await bob.request(2, queue=True)
    job = await alice.allocate(1, queue=True)
    assert (job["node_id"], await bob.status(waiter)) == ((await kept.details())["id"], "requested")

    await admin.ok("PATCH", "admin/nodes/kept", {"org_ids": []})
    await bob.reaches(waiter, "active")


async def test_an_org_with_a_node_of_its_own_still_queues_for_shared_ones(cloud, node, admin, alice):
    bob = await cloud.new_user("bob")
    await cloud.add_node("kept", cards=1)
    await admin.ok("PATCH", "admin/nodes/kept", {"org_ids": [alice.user.personal_org_id]})
    await cloud.set_policy("queue.tier", 1, org_id=bob.user.personal_org_id)
    await bob.allocate(4)
    await bob.request(8, queue=True)
    refusal = await alice.refused(409, "sku_unavailable", "POST", "allocations", {"gpus": 2})
    assert refusal["details"]["reasons"] == {"queued_ahead": 1, "too_small": 1}


async def test_an_unknown_org_is_refused(admin, alice):
    await admin.refused(404, "org_not_found", "PATCH", "admin/skus/gpu", {"org_ids": [alice.user.id]})
