"""What the heartbeats say of a real sandbox."""

import time

import pytest

from gpuaas.agent.drivers.sandbox.workload import Sandbox
from gpuaas.server.fleet.control import Control
from gpuaas.wire.protocol import Heartbeat
from tests.rigs.cloud import until
from tests.server.access.screen import terminal
from tests.server.access.test_proxy import Site, bearer

SERVER = (
    "import http.server as h; h.HTTPServer(('127.0.0.1', 8000), h.SimpleHTTPRequestHandler).serve_forever()"
)


@pytest.mark.settings(heartbeat_seconds=0.3, keepalive_seconds=0.1)
async def test_typing_requests_and_restarts_end_idleness_and_a_silent_terminal_does_not(
    cloud, node, alice, monkeypatch
):
    reports, apply = [], Control._apply

    async def overhear(control, message, arrived_at):
        if isinstance(message, Heartbeat):
            reports.extend((time.monotonic(), idle) for idle in message.idle_seconds.values())
        await apply(control, message, arrived_at)

    async def ends_idleness(action):
        reports.clear()
        await until(lambda: reports and reports[-1][1] > 0.4)
        began = time.monotonic()
        await action()
        await until(lambda: reports[-1][0] - reports[-1][1] > began)

    async def restart():
        await node.disconnect()
        await node.connect()

    monkeypatch.setattr(Control, "_apply", overhear)
    monkeypatch.setattr(Sandbox, "cpu_idle_seconds", Sandbox.age_seconds)
    app = await alice.allocate(0, sku="cpu", command=["/usr/bin/python3", "-c", SERVER])
    site = Site(cloud, (await alice.get(f"allocations/{app['id']}/ports/8000"))["url"])

    async with terminal(cloud, alice, app) as screen:
        await screen.run("true")
        await ends_idleness(lambda: screen.socket.send(b"x"))
        await ends_idleness(lambda: site.send("/", headers=bearer(alice)))
    await ends_idleness(restart)
