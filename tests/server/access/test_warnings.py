import asyncio
import subprocess
import uuid

from gpuaas.agent.activity import Activity
from gpuaas.wire.tasks import Warn
from tests.rigs.cloud import until
from tests.rigs.components import require_programs
from tests.rigs.processes import Shell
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


async def test_a_warning_shows_over_ssh_and_is_not_activity(cloud, node, alice, box, tmp_path, monkeypatch):
    require_programs("ssh", "sshd")
    user, touches = Shell(tmp_path), []
    user.env |= {"GPUAAS_URL": cloud.url, "GPUAAS_TOKEN": alice.token, "HOME": str(tmp_path)}
    monkeypatch.setattr(Activity, "touch", lambda *_: touches.append(1))
    script = "echo ready; read line; seq 1000; sleep 600"
    ssh = user.start("ssh", "box", "-tt", script, stdin=subprocess.PIPE)
    try:
        await until(lambda: "ready" in ssh.said())
        touches.clear()
        print(file=ssh.stdin, flush=True)
        await until(lambda: "\n1000" in ssh.said())
        assert touches
        touches.clear()

        await warn(cloud, node, message := "It's 100% idle. " * 50, None)

        await until(lambda: message in ssh.said())
        assert not touches
    finally:
        ssh.stdin.close()
        await asyncio.to_thread(user.close)
