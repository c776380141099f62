import uuid

from gpuaas.wire.tasks import Warn
from tests.rigs.cloud import until
from tests.rigs.tasks import order
from tests.server.access.screen import terminal


async def warn(cloud, node, message, signal):
    [workload] = await node.driver.recover()
    await order(cloud, Warn(str(uuid.uuid4()), workload.id, message, signal))


async def test_a_warning_shows_in_every_terminal_and_signals_the_command_alone(cloud, node, alice):
    script = "trap 'echo saving' USR1; sleep 600 & echo ready; wait; wait; echo 'the child died'"
    job = await alice.allocate(0, sku="cpu", command=["sh", "-c", script])

    async def log():
        return (await alice.send("GET", f"allocations/{job['id']}/logs")).text

    await until(log, "ready\n")
    async with terminal(cloud, alice, job) as first, terminal(cloud, alice, job) as second:
        await warn(cloud, node, "Ends in \x1b[2J5 minutes.", "USR1")

        for screen in (first, second):
            await screen.shows(rb"\r\nEnds in  \[2J5 minutes\.\r\n")
            assert await screen.run("echo alive") == "alive"
    await until(log, "ready\nsaving\n")


async def test_a_signal_does_not_end_an_allocation_without_a_command(cloud, node, alice, box):
    await warn(cloud, node, "Soon.", "USR1")

    async with terminal(cloud, alice, box) as screen:
        assert await screen.run("cat /proc/2/comm") == "sleep"
