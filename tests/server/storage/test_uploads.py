import asyncio
import io
import os
import random
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from gpuaas.sdk import ApiError, Client, GpuaasError
from gpuaas.server.kit import transfers
from gpuaas.server.storage import file_uploads, objects, orphans
from tests.rigs.cloud import until
from tests.rigs.components import require_programs
from tests.rigs.files import MIB, Files, outcome, settled, sizes_in
from tests.rigs.processes import GPUAAS, Shell, free_port
from tests.rigs.receivers import configure

STORED, OVER = (201, None), (409, "quota_exceeded")


async def under_way(cloud, count):
    await until(lambda: cloud.db.value("SELECT count(*) FROM loose_objects WHERE path IS NOT NULL"), count)


@pytest.mark.parametrize("store", ["folder", "s3"])
async def test_an_interrupted_upload_leaves_the_old_file_whole_and_nothing_behind(
    cloud, files, store, request
):
    if store == "s3":
        await configure(cloud, **await asyncio.to_thread(request.getfixturevalue, "s3"))
    old = random.Random(1).randbytes(9 * MIB)
    await files.put("model", old)
    for size in (20 * MIB, None):
        feed = files.begin("model", size).add(bytes(10 * MIB))
        await until(lambda: files.usage("uploading_bytes"))
        assert await files.read("model") == old
        await feed.hang_up()
        await settled(cloud)
    assert (await files.do("download", "model", headers={"Range": "bytes=-5"})).content == old[-5:]
    assert len(await cloud.admin.items("admin/audit-logs", params={"action": "storage.upload"})) == 1

    await files.put("model", b"new")
    await settled(cloud)
    assert await files.read("model") == b"new"
    assert [each["size"] for each in await objects._store(cloud.db.process).list().collect_async()] == [3]
    assert sizes_in(cloud.settings.storage_dir) == ([3] if store == "folder" else [])


async def test_parallel_uploads_on_two_replicas_never_pass_the_quota(cloud, alice, files):
    await cloud.set_policy("storage.quota_bytes", 1000)
    both = [files, Files(alice.at(await cloud.replica()))]
    replies = await asyncio.gather(*(both[n % 2].send("upload", f"f{n}", bytes(300)) for n in range(12)))
    assert sorted(map(outcome, replies)) == [STORED] * 3 + [OVER] * 9

    unsized = await asyncio.gather(*(both[n % 2].begin(f"g{n}").end(bytes(60)) for n in range(6)))
    assert sorted(unsized) == [STORED] + [OVER] * 5
    await settled(cloud)
    assert sizes_in(cloud.settings.storage_dir) == [60, 300, 300, 300]


async def test_a_replacement_needs_room_only_for_what_it_adds_and_limits_name_themselves(cloud, files):
    await cloud.set_policy("storage.quota_bytes", 100)
    await files.put("big", bytes(90))
    feed = files.begin("big", 100).add(b"n")
    await until(lambda: files.usage("uploading_bytes"), 10)
    assert await files.refusal("upload", "big", b"x") == await files.refusal("upload", "other", b"x") == OVER
    assert await feed.end(bytes(99)) == STORED

    await cloud.set_policy("storage.quota_bytes", 10)
    await files.put("big", bytes(50))
    assert "storage.quota_bytes" in (await files.send("upload", "big", bytes(51))).json()["message"]
    await cloud.set_policy("storage.max_entries", 2)
    assert "storage.max_entries" in (await files.send("upload", "a/empty", b"")).json()["message"]
    assert await files.refusal("mkdir", "a/b") == await files.refusal("rename", "big", to="a/b/c") == OVER


@pytest.mark.settings(database_connections=2)
async def test_uploads_hold_no_connection_and_their_number_and_silence_are_bounded(cloud, files, monkeypatch):
    monkeypatch.setattr(file_uploads, "MAX_AT_ONCE", 4)
    feeds = [files.begin(f"f{n}", 2).add(b"a") for n in range(4)]
    await under_way(cloud, 4)
    assert await files.refusal("upload", "fifth") == (429, "rate_limited")
    assert [await feed.end(b"b") for feed in feeds] == [STORED] * 4

    monkeypatch.setattr(transfers, "SILENCE_SECONDS", 0.01)
    reader, writer = await asyncio.open_connection("127.0.0.1", cloud.ports[0])
    head = f"PUT /api/v1/storage/upload?path=f0 HTTP/1.1\r\nAuthorization: Bearer {files.api.token}\r\n"
    writer.write(f"{head}Host: test\r\nConnection: close\r\nContent-Length: 5\r\n\r\nx".encode())
    assert b"No data came" in await reader.read()
    writer.close()
    assert await files.read("f0") == b"ab"


async def test_an_upload_is_refused_at_its_end_if_access_was_lost_or_its_lease_ran_out(cloud, alice, files):
    bob = Files(await cloud.new_member("bob", "member"))
    bobs, slow, stalled = bob.begin("bobs", 2).add(b"a"), files.begin("slow", 2), files.begin("stalled", 2)
    await under_way(cloud, 3)
    await alice.ok("PUT", f"projects/{alice.user.default_project_id}/members/bob", {"role": "viewer"})
    assert await bobs.end(b"b") == (403, "insufficient_permissions")

    cloud.clock.advance(minutes=4)
    slow.add(b"a")
    await until(lambda: cloud.db.value("SELECT count(DISTINCT due_at) FROM loose_objects WHERE path > ''"), 2)
    cloud.clock.advance(minutes=4)
    await orphans.delete_orphans(cloud.db)
    assert (await slow.end(b"b"), await stalled.end(b"ab")) == (STORED, (503, "service_unavailable"))
    await settled(cloud)
    assert await files.names() == ["slow"] and sizes_in(cloud.settings.storage_dir) == [2]


@asynccontextmanager
async def server_process(cloud, *wrapper):
    """A real `gpuaas server` for the API, on the cloud's database and folder."""
    shell, port = Shell(cloud.folder), free_port()
    names = ("database_url", "secret_key", "storage_dir")
    env = {f"GPUAAS_{name.upper()}": str(getattr(cloud.settings, name)) for name in names}
    program, *words = (*wrapper, GPUAAS, "server", "--role", "api")
    try:
        process = shell.start(*words, program=program, env=env | {"GPUAAS_PORT": str(port)})
        await until(lambda: '"ready"' in process.said() or process.poll())
        assert process.poll() is None, process.said()
        yield process, Files(cloud.alice.at(SimpleNamespace(url=f"http://127.0.0.1:{port}", http=cloud.http)))
    finally:
        shell.close()


async def test_the_sweep_clears_what_a_killed_server_left_and_nothing_else(cloud, files):
    folder = cloud.settings.storage_dir
    await files.put("model", b"old")
    for key in ("recordings/a", "runs/b", "files/unknown"):
        (folder / key).parent.mkdir(exist_ok=True)
        (folder / key).write_bytes(b"not ours")
    async with server_process(cloud) as (server, there):
        feed = there.begin("model", 9 * MIB).add(bytes(3 * MIB))
        await until(lambda: sizes_in(folder)[-1] >= MIB)
        server.kill()
        await feed.hang_up()

    await orphans.delete_orphans(cloud.db)
    assert len(sizes_in(folder)) == 5
    cloud.clock.advance(days=3)
    await orphans.delete_orphans(cloud.db)
    assert sizes_in(folder) == [3, 8, 8, 8]
    assert await files.read("model") == b"old" and await files.usage("uploading_bytes") == 0


async def test_a_full_disk_gives_a_clear_error_and_loses_nothing(cloud):
    require_programs("unshare", "mount")
    cloud.settings.storage_dir.mkdir()
    mount = 'mount -t tmpfs -o size=8m,nr_inodes=10 small "$GPUAAS_STORAGE_DIR" && exec "$@"'
    full, old = (507, "storage_full"), random.Random(1).randbytes(3 * MIB)
    as_root = ["--map-root-user"] if os.geteuid() else []
    async with server_process(cloud, "unshare", *as_root, "--mount", "sh", "-c", mount, "-") as (
        server,
        files,
    ):
        await files.put("model", old)
        refused = await files.send("upload", "model", bytes(5 * MIB - 1000))
        assert outcome(refused) == full and "disk is full" in refused.json()["message"]
        assert await files.begin("model").end(bytes(12 * MIB)) == full
        await files.put("fits still", bytes(4 * MIB))
        # With inodes used up, the kernel itself says ENOSPC.
        assert [await files.refusal("upload", f"small{n}", b"x") for n in range(8)][-1] == full
        assert "No space left on device" in server.said()
        assert await files.read("model") == old and await files.usage("uploading_bytes") == 0


async def test_the_sdk_hears_a_refusal_early_sends_again_after_a_pause_and_notices_a_shrinking_file(
    cloud, alice, files, monkeypatch, tmp_path
):
    await cloud.set_policy("storage.quota_bytes", MIB)
    sent = [0]

    def pause(_seconds):
        monkeypatch.setattr(file_uploads, "MAX_AT_ONCE", 1)

    def use(storage):
        with (tmp_path / "sparse").open("wb+") as file:
            file.truncate(4096 * MIB)
            with pytest.raises(ApiError, match=r"storage\.quota_bytes"):
                storage.upload("kept", file, progress=sent.append)
            assert max(sent) < 4096 * MIB

            monkeypatch.setattr(file_uploads, "MAX_AT_ONCE", 0)
            content = io.BytesIO(b"skip0123456789")
            content.seek(4)
            assert storage.upload("kept", content).size_bytes == 10

            file.truncate(MIB)
            file.seek(0)
            with pytest.raises(GpuaasError, match="shrank"):
                storage.upload("kept", file, progress=lambda _: file.truncate(0))
        assert b"".join(storage.download("kept", start=2, end=5)) == b"234"

    with Client(cloud.url, alice.token, pause=pause) as client:
        await asyncio.to_thread(use, client.storage)
    assert await files.read("kept") == b"0123456789"


async def test_a_server_that_stops_ends_an_upload_cleanly_and_frees_its_quota(cloud, files):
    feed = files.begin("model", 20 * MIB).add(bytes(MIB))
    await until(lambda: files.usage("uploading_bytes"))
    restarting = asyncio.create_task(cloud.restart())
    await until(lambda: cloud.db.process.signals.closing)
    feed.add(bytes(MIB))
    await restarting
    assert await files.usage("uploading_bytes") == 0
    await feed.hang_up()
