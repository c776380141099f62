import asyncio
import json

import pytest

from gpuaas.cli.main import build
from gpuaas.sdk import Client, PastJob
from gpuaas.wire.problem import Problem


async def test_the_history_is_replayed_on_the_present_fleet_beside_what_happened(
    cloud, node, alice, admin, monkeypatch, capsys, tmp_path
):
    async def replay(*words):
        words = ["replay", "--history", "-o", "json", *words]
        await asyncio.to_thread(build("replay"), words, standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    async def refused(message, *words):
        with pytest.raises(Problem, match=message) as refusal:
            await replay(*words)
        return refusal.value.exit_code

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUAAS_URL", cloud.url)
    monkeypatch.setenv("GPUAAS_TOKEN", admin.token)
    monkeypatch.delenv("GPUAAS_PROJECT", raising=False)
    await refused("nothing to replay")
    await cloud.set_policy("allocation.cleanup_seconds", 7)
    bob = await cloud.new_user("bob")
    first = await alice.allocate(8)
    cloud.clock.advance(seconds=10)
    since = cloud.clock.now()
    second = await bob.request(4, queue=True, duration=600)
    cloud.clock.advance(seconds=30)
    await alice.release(first)
    await bob.reaches(second, "active")
    cloud.clock.advance(seconds=20)
    await bob.release(second)
    await bob.reaches(second, "released")
    await cloud.add_node("small", cards=2)

    with Client(cloud.url, admin.token) as client:
        [past] = await asyncio.to_thread(list, client.admin.history(sku="gpu", since=since))
    assert isinstance(past, PastJob)
    assert (past.id, past.arrived_at, past.seconds, past.duration, past.gpus) == (
        second["id"],
        since,
        20,
        600,
        4,
    )

    actual, present = (await replay())["replays"]
    assert (actual["label"], actual["overall"]["longest_wait"]) == ("actual", 30)
    assert (present["label"], present["overall"]["longest_wait"]) == ("1x8+1x2 fair", 37)
    charged = 200 - await alice.balance() - await bob.balance()
    assert present["overall"]["revenue"] == actual["overall"]["revenue"] == "0.40" == f"{charged:.2f}"
    assert list(present["by_tenant"]) == ["alice/default", "bob/default"]
    assert "actual" in (tmp_path / "history-gpu-replay.svg").read_text()

    _, larger = (await replay("--nodes", "2", "--sku", "GPU"))["replays"]
    assert (larger["label"], larger["overall"]["longest_wait"]) == ("2x8 fair", 0)
    assert (await replay("--since", since.isoformat()))["replays"][1]["overall"]["jobs"] == 1

    await admin.post("admin/skus", {"name": "other", "gpu_counts": [1], "hourly_price": "1.00"})
    third = await alice.allocate(1, sku="other")
    cloud.clock.advance(seconds=5)
    await alice.release(third)
    await alice.reaches(third, "released")
    assert await refused("--sku: gpu, other") == 1
    assert await refused("no SKU", "--sku", "absent") == 4
    monkeypatch.setenv("GPUAAS_TOKEN", alice.token)
    assert await refused(None) == 3
