"""Real sandboxes on a real agent. The server's clock is a day behind the node's throughout."""

import pytest

from gpuaas.agent.drivers.sandbox import open_sandbox_driver
from tests.rigs.components import require_programs


@pytest.fixture
async def node(cloud):
    require_programs("bwrap")
    node = await cloud.invite(cards=0)
    node.driver = await open_sandbox_driver(node.folder / "sandboxes")
    try:
        await node.connect()
        await cloud.admin.post("admin/skus", {"name": "cpu", "gpu_counts": [0], "hourly_price": "0.36"})
        yield node
    finally:
        await node.stop_agent()
        for workload in await node.driver.recover():
            await workload.clean()
        await node.driver.close()


@pytest.fixture
async def box(cloud, node, alice):
    await cloud.set_policy("rate_limit.terminal_token_requests_per_minute", 1000)
    return await alice.allocate(0, sku="cpu", name="box", env={"GREETING": "it's\ntwo lines"})


@pytest.fixture(params=["the node's gateway", "another gateway"])
async def gateway(request, cloud):
    return cloud if request.param == "the node's gateway" else await cloud.replica("gateway")
