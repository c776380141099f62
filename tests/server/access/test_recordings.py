import json

import pytest

from gpuaas.agent import recorder
from gpuaas.server.access import recordings
from gpuaas.server.storage import objects
from tests.rigs.cloud import until
from tests.rigs.receivers import configure
from tests.rigs.s3 import s3_server
from tests.server.access.screen import terminal


@pytest.fixture
def s3(tmp_path):
    with s3_server(tmp_path / "s3") as settings:
        yield settings


async def cast(admin, terminal_id):
    reply = await admin.send("GET", f"admin/recordings/{terminal_id}/download")
    assert reply.headers["content-type"] == "application/x-asciicast"
    return [json.loads(line) for line in reply.content.splitlines()]


async def shown(admin, terminal_id):
    return "".join(text for _, kind, text in (await cast(admin, terminal_id))[1:] if kind == "o")


async def stored(cloud):
    await until(lambda: cloud.db.value("SELECT count(*) FROM terminals WHERE stage = 'growing'"), 0)
    await recordings.move_whole_ones(cloud.db)
    assert await cloud.db.value("SELECT count(*) FROM recording_chunks") == 0


async def test_output_is_recorded_as_asciicast_and_hidden_input_is_not(cloud, admin, alice, box):
    async with terminal(cloud, alice, box, cols=100, rows=30) as screen:
        assert screen.ready["recording"] is True
        await screen.type("read -sp word$((1+1)): word; seq 100000")
        await screen.shows(b"word2:")
        await screen.type("open sesame")
        await screen.shows(b"\r\n100000\r\n")

        async def seen_while_open():
            return "\r\n100000\r\n" in await shown(admin, screen.id)

        await until(seen_while_open)
        await screen.socket.send('{"type": "resize", "cols": 120, "rows": 40}')
        await screen.type("exit")
        await screen.ending()
    await stored(cloud)

    header, *events = await cast(admin, screen.id)
    began = int(cloud.clock.now().timestamp())
    assert header == {
        "version": 2,
        "width": 100,
        "height": 30,
        "timestamp": began,
        "env": {"TERM": "xterm-256color"},
    }
    assert [event[0] for event in events] == sorted(event[0] for event in events)
    assert [text for _, kind, text in events if kind != "o"] == ["120x40"]
    assert await shown(admin, screen.id) == screen.shown.decode() and b"sesame" not in screen.shown
    assert (await admin.items("admin/audit-logs?action=recording.download"))[0]["target_id"] == screen.id


async def test_characters_split_across_reads_arrive_whole_in_the_recording_too(
    cloud, gateway, admin, alice, box
):
    async with terminal(gateway, alice, box) as screen:
        # Each byte waits for a key, which is sent only once that byte has arrived.
        await screen.type(
            r"stty -echo; for b in 360 237 232 200 303 251 377; do printf \\$b; read; done; stty echo"
        )
        for byte in "\N{ROCKET}é".encode() + b"\xff":
            while screen.shown[-1:] != bytes([byte]):
                await screen.next()
            await screen.type("")
        for byte in "echo €$((1+1)); exit\n".encode():
            await screen.socket.send(bytes([byte]))
        await screen.ending()
    await stored(cloud)
    assert "\N{ROCKET}é".encode() + b"\xff" in screen.shown and "€2".encode() in screen.shown
    assert await shown(admin, screen.id) == screen.shown.decode(errors="replace")


async def test_admins_find_recordings_by_allocation_or_user_until_they_expire(cloud, admin, alice, box):
    manager = await cloud.new_member("max", "admin")
    other, ids = await alice.allocate(0, sku="cpu", name="other"), []
    for person, allocation in ((alice, box), (manager, box), (alice, other)):
        async with terminal(cloud, person, allocation) as screen:
            ids.append(screen.id)
    await cloud.set_policy("terminal.recording", False)
    async with terminal(cloud, alice, box) as screen:
        assert screen.ready["recording"] is False and await screen.run("echo unseen")
    await stored(cloud)

    async def found(**query):
        return [each["id"] for each in await admin.items("admin/recordings", params=query)][::-1]

    assert await found() == ids
    assert await found(allocation="box") == await found(allocation=box["id"]) == ids[:2]
    assert await found(user="Alice") == await found(user=alice.user.id) == ids[::2]
    assert await found(user="max", allocation="other") == []
    await admin.refused(404, "recording_not_found", "GET", f"admin/recordings/{screen.id}/download")
    assert len(list(cloud.folder.rglob("*.cast"))) == 3

    cloud.clock.advance(days=89)
    await recordings.forget_old(cloud.db)
    assert await found() == ids
    cloud.clock.advance(days=2)
    await recordings.forget_old(cloud.db)
    assert await found() == [] == list(cloud.folder.rglob("*.cast"))


async def test_a_recording_stops_at_its_limit_and_the_terminal_goes_on(cloud, admin, alice, box, monkeypatch):
    monkeypatch.setattr(recorder, "LOG_LIMIT_BYTES", 100_000)
    async with terminal(cloud, alice, box) as screen:
        assert (await screen.run("seq 50000")).endswith("\n50000")
    await stored(cloud)
    recording = await admin.get(f"admin/recordings/{screen.id}")
    assert recording["truncated"] and 0 < recording["size_bytes"] <= 100_000
    assert screen.shown.decode().startswith(await shown(admin, screen.id))


async def test_with_s3_configured_a_recording_is_kept_there(cloud, admin, alice, box, s3):
    await configure(cloud, **s3)
    async with terminal(cloud, alice, box) as screen:
        await screen.run("echo kept")
    await stored(cloud)
    in_bucket = await objects._store(cloud.db.process).list().collect_async()
    assert [each["path"] for each in in_bucket] == [f"recordings/{screen.id}.cast"]
    assert (
        "<42<kept>" in await shown(admin, screen.id)
        and not cloud.settings.storage_dir.joinpath("recordings").exists()
    )
