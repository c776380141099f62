from gpuaas.server.kit import resealing, sealing


async def test_after_a_rotation_everything_works_without_the_old_key(cloud, node, admin, alice, monkeypatch):
    monkeypatch.setattr(resealing, "_BATCH", 2)
    holder = await alice.allocate(8)
    await node.disconnect()
    waiter = await alice.request(queue=True, env={"SECRET": "kept"})
    await alice.release(holder)
    tokens = [await alice.post("tokens", {"name": "ci"}, key=str(n)) for n in range(5)]
    new_key = sealing.generate_key("k2")

    both = await cloud.replica(secret_key=f"{new_key},{cloud.settings.secret_key}")
    moved = await resealing.reseal(both.db)
    assert all(moved[column] for column in ("secrets.sealed", "node_tasks.sealed", "allocations.sealed_env"))
    assert not any((await resealing.reseal(both.db)).values())

    cloud.settings = cloud.settings.model_copy(update={"secret_key": new_key})
    await cloud.restart()
    await node.connect()
    await alice.reaches(waiter, "active")
    assert node.workload(waiter).spec.env == {"SECRET": "kept"}
    assert [await alice.post("tokens", {"name": "ci"}, key=str(n)) for n in range(5)] == tokens
