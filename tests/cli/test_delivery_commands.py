import asyncio
import json

import pytest

from gpuaas import sdk
from gpuaas.wire import delivery
from tests.rigs.cloud import until
from tests.rigs.receivers import emit, listening, outbox_read
from tests.server.conftest import cloud  # noqa: F401

pytestmark = pytest.mark.settings(webhook_allowed_networks="127.0.0.1")


@pytest.fixture
def gpuaas(cloud, stranger):  # noqa: F811
    async def run(*words, user=cloud.alice, code=0):
        env = {"GPUAAS_URL": cloud.url, "GPUAAS_TOKEN": user.token}
        done = await asyncio.to_thread(stranger.run, *words, env=env, code=code)
        return json.loads(done.stdout) if "json" in words else done.stdout + done.stderr

    run.cloud = cloud
    return run


def test_the_sdk_exports_their_types():
    assert sdk.Webhook is delivery.Webhook
    assert all(hasattr(sdk, name) for name in sdk.__all__) and not hasattr(sdk, "Tally")


async def test_a_webhook_is_made_mended_replayed_and_deleted(gpuaas):
    server = gpuaas.cloud
    async with listening() as listener:
        listener.status = 410
        hook = await gpuaas("webhooks", "create", listener.url, "--event", "provisioning.*", "-o", "json")
        await gpuaas("webhooks", "ping", hook["id"])
        [letter] = await until(lambda: server.admin.items("admin/dead-letters"))
        assert letter["message_id"] in await gpuaas("webhooks", "dead-letters", hook["id"])
        assert "410" in await gpuaas("webhooks", "list")
        assert letter["id"] in await gpuaas("admin", "dead-letters", "list", user=server.admin)
        await gpuaas("admin", "dead-letters", "replay", user=server.admin, code=1)

        listener.status = 204
        assert (await gpuaas("webhooks", "update", hook["id"], "--enable", "-o", "json"))["enabled"]
        assert "1." in await gpuaas("admin", "dead-letters", "replay", "--all", user=server.admin)
        assert [event["id"] for event in await until(lambda: listener.taken)] == [letter["message_id"]]
    for verb in ("replay", "discard"):
        await gpuaas("admin", "dead-letters", verb, letter["id"], user=server.admin, code=4)
    assert "0." in await gpuaas("webhooks", "replay", hook["id"])
    assert (await gpuaas("webhooks", "rotate-secret", hook["id"], "-o", "json"))["secret"] != hook["secret"]
    await gpuaas("webhooks", "delete", hook["id"])
    await gpuaas("webhooks", "show", hook["id"], code=4)


async def test_notifications_are_listed_read_chosen_and_followed(gpuaas):
    await emit(gpuaas.cloud, gpuaas.cloud.alice)
    await outbox_read(gpuaas.cloud)
    [credit] = await gpuaas("notifications", "list", "--unread", "-o", "json")
    await gpuaas("notifications", "read", credit["id"])
    assert credit["id"] not in await gpuaas("notifications", "list", "--unread")
    await gpuaas("notifications", "unread", credit["id"])
    assert "1." in await gpuaas("notifications", "read", "--all")
    await gpuaas("notifications", "set", "node.offline", "--no-email")
    chosen = await gpuaas("notifications", "preferences", "-o", "json")
    assert [each["type"] for each in chosen if not each["email"]] == ["node.offline"]

    assert credit["title"] in await gpuaas("notifications", "follow", "--after", "0", "--count", "1")
    first = await gpuaas("events", "follow", "--after", "0", "--count", "1", "-o", "json")
    header, row = (
        await gpuaas("events", "follow", "--after", first["position"], "--count", "1", "-o", "csv")
    ).splitlines()
    assert header.startswith("position,") and first["id"] not in row and "/gpuaas" in row
    await gpuaas("events", "follow", "--after", "nonsense", code=1)
