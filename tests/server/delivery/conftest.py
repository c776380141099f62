import pytest

from tests.rigs.receivers import Nats, listening, outbox_read


@pytest.fixture
async def listener():
    async with listening() as listener:
        yield listener


@pytest.fixture
async def hook(cloud, alice, listener):
    await outbox_read(cloud)
    return await alice.post("webhooks", {"url": listener.url, "event_types": ["provisioning.*"]})


@pytest.fixture
async def jetstream(tmp_path):
    server = Nats(tmp_path)
    try:
        await server.start()
        yield server
    finally:
        server.stop()
