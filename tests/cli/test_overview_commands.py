import asyncio
import json

from gpuaas.agent.drivers.base import Use
from tests.rigs.cloud import until
from tests.server.conftest import cloud  # noqa: F401


async def test_an_operator_sees_the_cloud_and_a_user_their_use(cloud, stranger):  # noqa: F811
    async def run(who, line):
        env = {"GPUAAS_URL": cloud.url, "GPUAAS_TOKEN": who.token}
        return (await asyncio.to_thread(stranger.run, *line.split(), env=env)).stdout

    admin, alice, node = cloud.admin, cloud.alice, await cloud.add_node()
    node.workload(await alice.allocate(2, name="train")).used = Use(3, 777 * 2**20)
    cloud.clock.advance(seconds=2)
    shown = {
        "available=6 in_use=2  train": run(admin, "admin fleet --search N1 --status active"),
        "allocation  train": run(admin, "admin claims --node n1"),
        "7.20": run(admin, "admin overview"),
        '"position"': run(admin, "admin follow --after 0 --count 1 -o json"),
        "train": run(admin, "admin allocations list --search rain --node n1"),
        "1000.00": run(alice, "billing methods"),
    }
    for wanted, output in zip(shown, await asyncio.gather(*shown.values()), strict=True):
        assert wanted in output
    assert [
        each["name"] for each in json.loads(await run(admin, "admin orgs list --search ali -o json"))
    ] == ["alice"]

    async def measured():
        return "1500        777" in await run(alice, "allocations metrics train")

    await until(measured)
