import asyncio
import json

import pytest

from gpuaas.server import app
from gpuaas.server.kit import events, sealing
from gpuaas.server.kit.settings import Settings
from tests.rigs.cloud import until
from tests.rigs.processes import Shell
from tests.rigs.receivers import configure, emit, failed, later, queued, unread


async def test_events_are_published_under_their_type(jetstream, cloud, admin):
    await configure(cloud, nats_url=jetstream.url)
    await cloud.invite()
    await cloud.credit(admin, "1.00")
    await until(jetstream.count, 2)
    published = await jetstream.messages()
    assert [json.loads(message.data) for message in published] == (await admin.items("admin/events"))[-2:]
    assert published[0].subject == "gpuaas.events.nodes.joined"
    assert published[0].headers["Nats-Msg-Id"] == json.loads(published[0].data)["id"]


@pytest.mark.settings(webhook_allowed_networks="127.0.0.1")
async def test_a_dead_letter_is_announced_on_the_dlq_subject(jetstream, cloud, admin, alice, listener, hook):
    await configure(cloud, nats_url=jetstream.url)
    listener.status = 410
    await emit(cloud, alice)
    await until(lambda: jetstream.count("GPUAAS_DLQ"))
    [message], [letter] = (
        await jetstream.messages("gpuaas.dlq", "GPUAAS_DLQ"),
        await admin.items("admin/dead-letters"),
    )
    notice = json.loads(message.data)
    assert (notice["subject"], notice["data"]["receiver"]) == (letter["id"], hook["id"])
    assert notice["data"]["message_id"] == listener.posts[0].event["id"]


@pytest.mark.settings(webhook_allowed_networks="127.0.0.1")
async def test_a_long_outage_makes_dead_letters_that_arrive_by_themselves(
    jetstream, cloud, admin, alice, listener, hook
):
    jetstream.stop()
    await configure(cloud, nats_url=jetstream.url)
    await emit(cloud, alice, 5)
    await failed(cloud, "nats", 1)
    await until(lambda: len(listener.taken), 5)
    later(cloud, minutes=61)
    assert len(await until(lambda: admin.items("admin/dead-letters?receiver=nats"))) == 5
    assert (await admin.send("GET", "/readyz")).status_code == 200

    await jetstream.start()
    later(cloud, minutes=5)
    await until(lambda: queued(cloud), 0)
    assert await jetstream.count() == 5


async def test_ten_thousand_events_arrive_once_through_an_outage_and_a_killed_worker(
    jetstream, databases, tmp_path
):
    settings = Settings(database_url=await databases.new(), secret_key=sealing.generate_key())
    shell = Shell(tmp_path)
    shell.env |= {
        "GPUAAS_DATABASE_URL": settings.database_url,
        "GPUAAS_SECRET_KEY": settings.secret_key,
        "GPUAAS_NATS_URL": jetstream.url,
        "GPUAAS_PORT": "0",
    }

    async def worker():
        process = shell.start("server", "--role", "worker")
        await until(lambda: '"ready"' in process.said())
        return process

    async def happen(count):
        async def hundred():
            async with db.transaction() as tx:
                for _ in range(100):
                    events.emit(tx, "nodes.online", "test")

        await asyncio.gather(*(hundred() for _ in range(count // 100)))

    async def at_least(count):
        return await jetstream.count() >= count

    try:
        async with app.connected(settings) as db:
            victim = await worker()
            await happen(4000)
            await until(lambda: at_least(1))
            jetstream.stop()
            await happen(3000)
            await until(lambda: db.value("SELECT failures >= 2 FROM receivers WHERE id = 'nats'"))

            # Killed at the worst moment: JetStream has a batch, and the worker is waiting to record that.
            await until(lambda: unread(db), 0)
            async with db.transaction() as tx:
                # This lock holds up a delete, but not the record of a failure.
                waiting = len(await tx.rows("SELECT FROM deliveries FOR KEY SHARE"))
                await jetstream.start()
                await until(lambda: at_least(7000 - waiting + 1))
                victim.kill()
                victim.wait()
            assert await db.value("SELECT count(*) FROM deliveries") == waiting

            await asyncio.gather(worker(), worker())
            await happen(3000)
            await until(lambda: at_least(10_000))
            await until(lambda: db.value("SELECT count(*) FROM deliveries"), 0)
            stored = sorted(row["id"] for row in await db.rows("SELECT id FROM events"))
    finally:
        shell.close()
    assert len(stored) == 10_000
    assert sorted(json.loads(message.data)["id"] for message in await jetstream.messages()) == stored
