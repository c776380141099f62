import uuid

from gpuaas.server.fleet import node_tasks
from gpuaas.wire.tasks import SetLimit, StopWorkload, Warn
from tests.rigs.cloud import until
from tests.rigs.tasks import order, send, unsettled


async def test_a_limit_can_be_lengthened_lifted_and_shortened(cloud, node, alice):
    allocation = await alice.allocate(duration=600)
    workload = node.workload(allocation)

    for limit in (1200, None):
        await order(cloud, SetLimit(workload.id, limit))
        assert workload.max_seconds == limit
    cloud.clock.advance(seconds=100)
    await order(cloud, SetLimit(workload.id, 100))

    assert (await alice.reaches(allocation, "released"))["reason_code"] == "duration_reached"


async def test_a_limit_that_comes_during_the_start_is_kept(cloud, node, alice):
    node.driver.may_reply.clear()
    await alice.request(duration=600)
    [workload] = await until(lambda: node.driver.started)
    await send(cloud, SetLimit(workload.id, 900))
    await node.probe()
    assert await unsettled(cloud, "set_limit") == 1

    node.driver.may_reply.set()

    await until(lambda: unsettled(cloud, "set_limit"), 0)
    assert workload.max_seconds == 900


async def test_the_receipt_of_a_replaced_limit_leaves_its_successor(cloud, node, alice):
    workload = node.workload(await alice.allocate(duration=600))
    await node.disconnect()
    await send(cloud, SetLimit(workload.id, 900))
    first = await cloud.db.one("SELECT id, node_id FROM node_tasks")
    await send(cloud, SetLimit(workload.id, 1200))

    async with cloud.db.transaction() as tx:
        await node_tasks.done(tx, first["node_id"], first["id"])
    await node.connect()

    await until(lambda: workload.max_seconds, 1200)


async def test_a_warning_signals_once_whatever_restarts(cloud, node, alice):
    workload = node.workload(await alice.allocate())
    warning = Warn(str(uuid.uuid4()), workload.id, "Soon.", "USR1")

    await order(cloud, warning)
    await order(cloud, warning)
    await node.disconnect()
    await node.connect()
    await order(cloud, warning)
    for name in (None, "KILL", "HUP"):
        await order(cloud, Warn(str(uuid.uuid4()), workload.id, "Soon.", name))

    assert workload.signals == ["USR1", "HUP"]


async def test_orders_for_an_unknown_workload_are_settled(cloud, node):
    await order(cloud, SetLimit(str(uuid.uuid4()), 60))
    await order(cloud, Warn(str(uuid.uuid4()), str(uuid.uuid4()), "Soon.", "USR1"))

    assert not node.agent.done()


async def test_a_later_stop_can_shorten_the_grace_period_and_not_lengthen_it(cloud, node, alice):
    workload = node.workload(await alice.allocate())
    workload.obeys_stop = False

    for asked, given in ((300, 300), (600, 300), (5, 5)):
        await send(cloud, StopWorkload(workload.id, asked))
        await node.probe()
        await until(lambda: workload.grace_seconds, given)
