import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from gpuaas.sdk import Client
from gpuaas.server.notifications import feeds
from tests.rigs.cloud import Api, until
from tests.rigs.receivers import emit, outbox_read


@pytest.fixture(autouse=True)
async def only_signals_wake_a_feed(cloud, monkeypatch):
    monkeypatch.setattr(feeds, "HEARTBEAT_SECONDS", 3600)
    await outbox_read(cloud)


async def blocks(response):
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, value = line.split(": ", 1)
            fields[name] = json.loads(value) if name == "data" else value
        else:
            yield fields
            fields = {}


@asynccontextmanager
async def stream(server, user, path="events/stream", **headers):
    """The blocks after the first, which only says that the stream is open."""
    headers["Authorization"] = f"Bearer {user.token}"
    async with server.http.stream("GET", f"{server.url}/api/v1/{path}", headers=headers) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        received = blocks(response)
        assert (await anext(received)).keys() == {"id"}
        yield received


async def so_far(server, user, path="events/stream", **headers):
    async with stream(server, user, f"{path}?timeout=0", **headers) as received:
        return [block async for block in received]


def socket(server, query="", **options):
    return connect(f"ws{server.url[4:]}/ws/notifications{query}", proxy=None, **options)


async def close_code(connection):
    with pytest.raises(ConnectionClosed) as closed:
        await connection.recv()
    return closed.value.rcvd.code


async def test_another_replica_streams_own_events_and_notifications_and_no_others(cloud, node, alice):
    bob = await cloud.new_user("bob")
    other = await alice.post("projects", {"name": "other"})
    await outbox_read(cloud)
    second = await cloud.replica()
    async with stream(second, alice) as received:
        await bob.allocate()
        await cloud.credit(bob, "1.00")
        await alice.post("allocations", {"gpus": 1}, headers={"X-Project-ID": other["id"]})
        await emit(cloud, alice)
        await cloud.credit(alice, "2.00")
        first, *rest = [await anext(received) for _ in range(3)]
    assert (first["data"]["subject"], first.get("event")) == ("test", None)
    assert {(block.get("event"), block["data"]["type"]) for block in rest} == {
        (None, "payments.balance_credited"),
        ("notification", "balance.credited"),
    }
    await until(lambda: feeds.open_feeds.total(), 0)


async def test_a_stream_resumes_after_any_block_without_a_gap_or_a_repeat(cloud, alice):
    for amount in ("1.00", "2.00"):
        await cloud.credit(alice, amount)
    await outbox_read(cloud)
    for path in ("events/stream", "notifications/stream"):
        assert await so_far(cloud, alice, path) == []
        whole = await so_far(cloud, alice, path, **{"Last-Event-ID": "0"})
        assert [block["data"] for block in whole if "event" in block] == (await alice.items("notifications"))[
            ::-1
        ]
        for number, block in enumerate(whole, 1):
            assert await so_far(cloud, alice, path, **{"Last-Event-ID": block["id"]}) == whole[number:]
        for bad in ("x", "-1", "1-2", "9" * 19, "1-" + "9" * 19 + ".0", "٣".encode()):
            await alice.refused(400, "validation_error", "GET", path, headers={"Last-Event-ID": bad})


async def test_a_stream_resumes_from_far_behind_and_from_before_a_restore(cloud, alice):
    await emit(cloud, alice, 1200)
    await outbox_read(cloud)
    whole = await so_far(cloud, alice, **{"Last-Event-ID": "0"})
    names = [
        block["data"]["data"]["name"] for block in whole if block["data"]["type"] == "provisioning.requested"
    ]
    assert names == [str(number) for number in range(1200)]

    async with stream(cloud, alice, **{"Last-Event-ID": "999-99999999999.1"}) as received:
        await emit(cloud, alice)
        assert (await anext(received))["data"]["subject"] == "test"


@pytest.mark.parametrize("how", ["disabled", "signed out"])
async def test_losing_access_ends_streams_on_every_replica(cloud, admin, alice, how):
    second = await cloud.replica()
    async with (
        stream(second, alice) as received,
        socket(second, subprotocols=[alice.token]) as connection,
    ):
        await connection.recv()
        if how == "disabled":
            await admin.ok("PATCH", "admin/users/alice", {"disabled": True})
        else:
            await alice.post("auth/logout")
        assert [block async for block in received] == []
        assert await close_code(connection) == 4401


async def test_a_removed_member_hears_no_more_of_the_project(cloud, admin, alice):
    bob, project = await cloud.new_user("bob", credit=None), alice.user.default_project_id
    await admin.ok("PUT", f"admin/projects/{project}/members/bob", {"role": "viewer"})
    await outbox_read(cloud)
    async with stream(cloud, bob, **{"X-Project-ID": project}) as received:
        await emit(cloud, alice)
        assert (await anext(received))["data"]["subject"] == "test"
        await alice.ok("DELETE", f"projects/{project}/members/bob")
        await emit(cloud, alice)
        assert [block async for block in received] == []


async def test_the_socket_delivers_from_any_replica_and_resumes(cloud, alice):
    second = await cloud.replica()
    async with socket(second, subprotocols=["gpuaas", alice.token]) as connection:
        assert (connection.subprotocol, json.loads(await connection.recv())["type"]) == (
            "gpuaas",
            "ready",
        )
        await connection.send(b"ignored")
        await cloud.credit(alice, "1.00")
        frame = json.loads(await connection.recv())
    assert frame["notification"] == (await alice.items("notifications"))[0]
    await until(lambda: feeds.open_feeds.total(), 0)
    await cloud.credit(alice, "2.00")
    await outbox_read(cloud)
    header = {"Authorization": f"Bearer {alice.token}"}
    async with socket(cloud, f"?after={frame['position']}", additional_headers=header) as connection:
        await connection.recv()
        assert "2.00" in json.loads(await connection.recv())["notification"]["title"]
        await cloud.restart()
        assert await close_code(connection) == 1012


async def test_the_socket_refuses_bad_tokens_and_positions_and_a_narrow_token_gets_no_notifications(
    cloud, alice
):
    for query, protocols, code in (
        ("", None, 4401),
        ("", ["gput_guess"], 4401),
        (f"?token={alice.token}&access_token={alice.token}", None, 4401),
        ("?after=%00", [alice.token], 4400),
    ):
        async with socket(cloud, query, subprotocols=protocols) as connection:
            assert await close_code(connection) == code

    narrow = Api(cloud, (await alice.post("tokens", {"name": "n", "scopes": ["events:read"]}))["token"])
    whole = await so_far(cloud, narrow, **{"Last-Event-ID": "0"})
    assert whole and not any("event" in block for block in whole)
    async with socket(cloud, subprotocols=[narrow.token]) as connection:
        assert await close_code(connection) == 4403


async def test_open_streams_are_limited_and_have_a_heartbeat(cloud, alice, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_PER_PRINCIPAL", 2)
    async with AsyncExitStack() as stack:
        for _ in range(2):
            await stack.enter_async_context(stream(cloud, alice))
        await alice.refused(409, "quota_exceeded", "GET", "events/stream")
    await until(lambda: feeds.open_feeds.total(), 0)
    assert await so_far(cloud, alice) == []

    monkeypatch.setattr(feeds, "HEARTBEAT_SECONDS", 0.01)
    async with stream(cloud, alice) as received:
        assert (await anext(received)).keys() == {"id"}


async def test_the_sdk_follows_across_a_restart(cloud, alice):
    with Client(cloud.url, alice.token, alice.user.default_project_id) as client:
        following = client.notifications.follow(after="0")
        assert "100.00" in (await asyncio.to_thread(next, following))[1].title
        await cloud.restart()
        await cloud.credit(alice, "7.00")
        assert "7.00" in (await asyncio.to_thread(next, following))[1].title
        following.close()


async def test_an_operator_hears_of_every_tenant_and_node_until_the_role_is_taken(cloud, alice):
    ops = await cloud.new_user("ops", role="ops", credit=None)

    async with stream(cloud, ops, "admin/events/stream") as received:
        await cloud.add_node()
        job = await alice.allocate()
        types = []
        async for block in received:
            types.append(block["data"]["type"])
            if (types[-1], block["data"]["subject"]) == ("provisioning.active", job["id"]):
                break
        assert any(each.startswith("nodes.") for each in types)

        await cloud.admin.ok("PATCH", "admin/users/ops", {"role": "user"})
        await alice.release(job)
        rest = [block["data"] async for block in received]
    assert [each for each in rest if each["type"].startswith("provisioning.releasing")] == []
    await ops.refused(403, "admin_required", "GET", "admin/events/stream")
