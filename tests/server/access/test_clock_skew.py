import asyncio
from datetime import datetime
from decimal import Decimal

import pytest

from gpuaas.server.fleet import liveness
from tests.rigs.cloud import until
from tests.rigs.processes import Shell
from tests.rigs.skew import skew_nodes
from tests.server.access.screen import terminal


@pytest.mark.parametrize(("minutes", "words"), [(10, "ahead of the server"), (-10, "behind the server")])
async def test_a_node_with_a_wrong_clock_works_by_the_servers_and_shows_a_warning(
    cloud, node, alice, tmp_path, minutes, words
):
    await node.disconnect()
    await skew_nodes(cloud, minutes=minutes)
    await node.connect()
    await liveness.notice_silence(cloud.db)

    details = await node.details()
    assert (details["status"], datetime.fromisoformat(details["last_seen_at"])) == (
        "active",
        cloud.clock.now(),
    )
    assert details["clock_skew_seconds"] == pytest.approx(minutes * 60, abs=30)
    admin = {"GPUAAS_URL": cloud.url, "GPUAAS_TOKEN": cloud.admin.token}
    assert words in (await asyncio.to_thread(Shell(tmp_path).run, "admin", "nodes", "list", env=admin)).stdout

    box = await alice.allocate(0, sku="cpu")
    async with terminal(cloud, alice, box) as screen:
        assert await screen.run("echo here") == "here"
    await cloud.live_through(seconds=100)
    assert Decimal("0.01") <= Decimal((await alice.reread(box))["cost"]) < Decimal("0.011")
    await alice.release(box)
    assert 0 < Decimal((await alice.reaches(box, "released"))["cost"]) < Decimal("0.011")

    cloud.clock.advance(seconds=31)
    await liveness.notice_silence(cloud.db)
    assert await node.status() == "offline"


async def test_a_node_whose_clock_is_right_again_loses_its_warning(cloud):
    node = await cloud.add_node()
    assert await until(lambda: warnings(node))

    await node.disconnect()
    await skew_nodes(cloud, seconds=5)
    await node.connect()

    assert await warnings(node) == []


async def warnings(node):
    return (await node.details())["warnings"]
