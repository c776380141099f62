"""Tasks sent straight to a cloud's only node, for tests of how its agent obeys."""

from gpuaas.server.fleet import node_tasks
from tests.rigs.cloud import until


async def send(cloud, task):
    async with cloud.db.transaction() as tx:
        node_tasks.send(tx, await tx.value("SELECT id FROM nodes"), task)


async def unsettled(cloud, kind):
    return await cloud.db.value("SELECT count(*) FROM node_tasks WHERE type = $1", kind)


async def order(cloud, task):
    """Returns once the node has acknowledged it."""
    await send(cloud, task)
    await until(lambda: unsettled(cloud, task.__struct_config__.tag), 0)
