"""Files that are sent into a volume."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from gpuaas.server.storage import volumes_files
from tests.rigs.cloud import until
from tests.rigs.tenants_files import at, fetched, run

FILES, MIB = "volumes/data/files", 2**20


@pytest.fixture
async def data(alice):
    return await alice.post("volumes", {"name": "data"})


async def put(api, path, content=b"new", **query):
    return await api.ok("PUT", FILES, params={"path": path, **query}, content=content)


async def refused(api, status, code, path, content=b"new"):
    return await api.refused(status, code, "PUT", FILES, params={"path": path}, content=content)


@asynccontextmanager
async def half_sent(api, path, size_bytes, arriving):
    """Gives the request's task. The second half is sent on the way out."""
    go_on = asyncio.Event()

    async def halves():
        yield b"x" * (size_bytes // 2)
        await go_on.wait()
        yield b"x" * (size_bytes // 2)

    options = {"params": {"path": path}, "headers": {"Content-Length": str(size_bytes)}}
    sending = asyncio.create_task(api.send("PUT", FILES, content=halves(), **options))
    await until(lambda: any(part.read_bytes().startswith(b"x") for part in arriving.glob("*")))
    yield sending
    go_on.set()
    await asyncio.wait([sending])
    await until(lambda: list(arriving.iterdir()), [])


async def test_a_workload_owns_what_was_uploaded_and_its_links_lead_no_upload_outside(
    alice, agent, data, gpuaas, tmp_path
):
    (tmp_path / "é 1").write_text("one\n")
    await gpuaas("volumes", "upload", "data", str(tmp_path / "é 1"), "a/b/")
    (outside := agent.folder / "outside").mkdir()
    (outside / "file").write_text("kept")
    script = f"""cd /data; echo two >> 'a/b/é 1'; chmod 700 a/b a/b/*; touch a/new; mkfifo pipe
                 ln -s {outside} folder; ln -s {outside}/file file"""
    await run(alice, script, volumes=[at("data", "/data")])

    for path in ("folder/file", "folder/new/file", "pipe/x", "a/new/x", "a/b"):
        await refused(alice, 409, "path_in_the_way", path)
    await put(alice, "file")
    await put(alice, "pipe", b"")

    assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("file", "kept")]
    assert await fetched(alice, "volumes/data") == {
        "a/b/é 1": b"one\ntwo\n",
        "a/new": b"",
        "file": b"new",
        "folder": str(outside),
        "pipe": b"",
    }


async def test_uploads_together_stay_within_the_volumes_size(cloud, alice, node, data):
    content = os.urandom(2 * MIB)
    assert (await put(alice, "old", content))["size_bytes"] == 2 * MIB
    folder = node.folder / "volumes" / data["id"]
    await volumes_files.tend(cloud.db)
    assert (await alice.get("volumes/data"))["used_bytes"] // MIB == 2
    assert await fetched(alice, "volumes/data") == {"old": content}
    with (folder / "files" / "large").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, 1019 * MIB)

    async with half_sent(alice, "first", 2 * MIB, folder / "arriving") as first:
        await refused(alice, 409, "quota_exceeded", "second", content)
    assert first.result().status_code == 201
    await put(alice, "old", content)
    await refused(alice, 409, "quota_exceeded", "second", content)

    # As an agent that was killed leaves it.
    (abandoned := folder / "arriving" / "abandoned").touch()
    os.truncate(abandoned, 2048 * MIB)
    os.utime(abandoned, (0, 0))
    await alice.ok("PATCH", "volumes/data", {"size_gib": 2})
    await put(alice, "second", content)
    assert not abandoned.exists()
    assert (
        await cloud.db.value(
            "SELECT count(*) FROM audit_log WHERE action = 'volume.upload' AND outcome = 'done'"
        )
        == 4
    )

    await alice.ok("DELETE", "volumes/data")
    await volumes_files.tend(cloud.db)
    await until(folder.exists, False)


async def test_an_upload_that_is_bad_cut_off_or_no_longer_allowed_changes_nothing(cloud, alice, node, data):
    bob = (await cloud.new_member("bob", "member")).within(data["project_id"])
    await put(bob, "file", b"old")
    arriving = node.folder / "volumes" / data["id"] / "arriving"

    async def of_unknown_size():
        yield b"new"

    await refused(alice, 400, "invalid_request", "file", of_unknown_size())
    for path in ("../x", "/x", "a/../../x"):
        await refused(alice, 400, "storage_path_traversal", path)
    for path in ("", ".", "a/", "a\0", "n" * 256, "a/" * 200 + "x"):
        await refused(alice, 400, "validation_error", path)
    async with half_sent(alice, "file", MIB, arriving) as sending:
        sending.cancel()
    async with half_sent(bob, "file", MIB, arriving) as sending:
        await cloud.admin.ok("PATCH", "admin/users/bob", {"disabled": True})

    assert sending.result().status_code == 401
    assert await fetched(alice, "volumes/data") == {"file": b"old"}


async def test_among_several_nodes_the_first_upload_says_where_a_volume_goes(cloud, alice, node, data):
    other = await cloud.add_node("n2")
    await refused(alice, 409, "volume_not_placed", "file")
    busy = [await alice.allocate(8) for _ in range(2)]
    waiter = await alice.request(queue=True, volumes=[at("data", "/data")])
    await alice.refused(409, "volume_in_use", "PUT", f"{FILES}?path=file&node=n2", content=b"new")
    for job in (waiter, *busy):
        await alice.reaches(await alice.release(job), "released")

    await put(alice, "file", node="n2")

    assert (other.folder / "volumes" / data["id"] / "files" / "file").read_bytes() == b"new"
    assert (await alice.allocate(volumes=[at("data", "/data")]))["node_name"] == "n2"
