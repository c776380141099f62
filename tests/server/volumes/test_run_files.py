"""Folders that are sent along with a command, and the homes that commands leave."""

import asyncio
import os
import tarfile

from gpuaas.server.allocations import jobs, kept_homes
from gpuaas.server.storage import sent_folders
from tests.rigs.cloud import until
from tests.rigs.tenants_files import archive, at, fetched, finish, left_a_home


async def send(api, content):
    return {"sent_folder_id": (await api.post("sent-folders", content=content))["id"]}


def stored(cloud):
    return [path for path in (cloud.folder / "storage").rglob("*") if path.is_file()]


async def test_the_home_of_a_crashed_or_stopped_run_is_kept_for_its_days(cloud, alice, agent, gpuaas):
    crashed = await finish(alice, "mkdir 'é 1'; echo a > 'é 1/f'; touch b c; chmod 0 'é 1/f' . ; kill -9 $$")
    empty = await finish(alice, "touch /tmp/not-kept")
    stopped = await alice.allocate(name="stopped", command=["sh", "-c", "echo z > z; echo up; sleep 600"])
    await alice.send("GET", "allocations/stopped/logs?timeout=30")
    await alice.refused(409, "allocation_not_ended", "GET", "allocations/stopped/files")
    await alice.reaches(await alice.release(stopped), "released")

    owner = f"allocations/{crashed['id']}"
    assert await fetched(alice, owner) == {"b": b"", "c": b"", "é 1/f": b"a\n"}
    page = await alice.get(f"{owner}/files?page_size=2")
    rest = await alice.get(f"{owner}/files", params={"cursor": page["next_cursor"]})
    assert [each["path"] for each in page["items"] + rest["items"]] == ["b", "c", "é 1"]
    assert (empty["files_kept_until"], rest["next_cursor"]) == (None, None)
    await gpuaas("allocations", "fetch", "stopped", cwd=cloud.folder)
    assert (cloud.folder / "stopped" / "z").read_text() == "z\n"

    await gpuaas("allocations", "delete-files", "stopped")
    cloud.clock.advance(days=6, hours=23)
    await kept_homes.erase_expired(cloud.db)
    assert len(list((agent.folder / "homes").iterdir())) == 1
    assert await fetched(alice, owner, "b") == {"b": b""}
    cloud.clock.advance(hours=1)
    await alice.refused(404, "kept_home_not_found", "GET", f"{owner}/files")
    await kept_homes.erase_expired(cloud.db)
    assert list((agent.folder / "homes").iterdir()) == []

    await cloud.set_policy("allocation.keep_home_days", 0)
    assert (await finish(alice, "touch file"))["files_kept_until"] is None
    assert list((agent.folder / "homes").iterdir()) == []
    await alice.refused(400, "validation_error", "POST", "allocations", {"must_keep_home": True})


async def test_anothers_home_is_for_the_projects_admins(cloud, alice, node):
    owner = f"allocations/{(await left_a_home(alice, node))['id']}"
    member = await cloud.new_member("bob", "member")

    for method, route in (("GET", "files"), ("GET", "files/archive"), ("DELETE", "files")):
        await member.refused(403, "insufficient_permissions", method, f"{owner}/{route}")
    assert await fetched(await cloud.new_member("carol", "admin"), owner) == {"one": b"", "two": b""}


async def test_a_home_is_kept_when_its_workload_ends_with_no_agent_there(cloud, alice, new_agent):
    agent = await new_agent()
    await alice.post("volumes", {"name": "signal"})
    script = "until [ -e /signal/go ]; do sleep 0.01; done; echo done > result; rm /signal/go"
    job = await alice.allocate(command=["sh", "-c", script], volumes=[at("signal", "/signal")])
    agent.process.kill()
    await until(lambda: cloud.db.value("SELECT status FROM nodes"), "offline")
    [folder] = (agent.folder / "volumes").glob("*/files")
    (folder / "go").touch()
    await until((folder / "go").exists, False)

    await agent.start()
    await alice.reaches(job, "released")
    assert await fetched(alice, f"allocations/{job['id']}") == {"result": b"done\n"}


async def test_run_sends_the_folder_and_fetches_the_results(cloud, agent, gpuaas):
    (here := cloud.folder / "my projet é").mkdir()
    script = """#!/bin/sh
        find . -type f | sort; mkdir -p out .git/hooks; cp 'in é.txt' out/copy; echo new > changed
        ln -s /etc out/etc; touch .git/hooks/pre-commit; echo up; until [ -e /v/go ]; do sleep 0.01; done; exit 3"""
    files = {".gitignore": ".env\n", ".env": "secret", "in é.txt": "sent", "changed": "old", "job.sh": script}
    for name, text in files.items():
        (here / name).write_text(text)
    (here / "job.sh").chmod(0o755)
    await cloud.alice.post("volumes", {"name": "v"})

    words = ["run", "--send", "--fetch", "missing", "--fetch", ".", "-v", "v:/v", "--", "./job.sh"]
    running = asyncio.create_task(gpuaas(*words, cwd=here, code=3))
    [folder] = await until(lambda: list(agent.folder.glob("volumes/*/files")))
    (here / "in é.txt").write_text("edited meanwhile")
    (folder / "go").touch()
    ran = await running

    assert ran.stdout.splitlines() == ["./.gitignore", "./changed", "./in é.txt", "./job.sh", "up"]
    texts = [(here / name).read_text() for name in ("out/copy", "changed", "in é.txt")]
    assert texts == ["sent", "new\n", "edited meanwhile"]
    assert not (here / ".git").exists() and not (here / "out" / "etc").is_symlink()
    for said in ("Left out out/etc", "Left out .git:", "missing was not fetched", "Fetched 2 files"):
        assert said in ran.stderr
    await sent_folders.forget_spent(cloud.db)
    assert stored(cloud) == list((agent.folder / "incoming").iterdir()) == []


async def test_a_sent_archive_can_neither_leave_the_sandbox_nor_harm_what_is_stored(
    cloud, alice, new_agent, scratch
):
    await new_agent(disk_mib=4)
    (outside := scratch / "outside").mkdir()
    outside.chmod(0o777)
    await alice.post("volumes", {"name": "data"})
    mounted = {"volumes": [at("data", "/home/tenant/data")]}
    await finish(alice, "echo stored > data/file", **mounted)

    causes = {
        "link/file": archive(("link", tarfile.SYMTYPE, str(outside)), ("link/file", b"x")),
        "'..'": archive((f"{'../' * 9}{outside}/file", b"x")),
        "data/file": archive(("data/file", b"replaced")),
        "No space left on device. Send less": archive(("large", os.urandom(5 << 20))),
        "disk is full": archive(("large", bytes(5 << 20))),
        "tar:": archive(("cut", os.urandom(9000)))[:5000],
    }
    for cause, content in causes.items():
        job = await finish(alice, "true", **await send(alice, content), **mounted)
        assert (job["status"], job["cost"]) == ("failed", "0.00") and cause in job["reason"], job
    assert list(outside.iterdir()) == []
    assert (await finish(alice, "cat data/file", **mounted))["output"] == "stored\n"


async def test_a_folder_waits_with_its_allocation_and_reaches_a_node_that_missed_it(
    cloud, alice, node, monkeypatch
):
    async def lost(*_):
        missed.set()

    missed, blocker = asyncio.Event(), await alice.allocate(8)
    waiter = await alice.request(queue=True, **await send(alice, archive(("file", b"x"))))
    abandoned = await send(alice, archive())
    cloud.clock.advance(hours=2)
    await sent_folders.forget_spent(cloud.db)
    assert len(stored(cloud)) == 1
    await alice.refused(404, "sent_folder_not_found", "POST", "allocations", abandoned)

    with monkeypatch.context() as patch:
        patch.setattr(sent_folders, "deliver", lost)
        await alice.release(blocker)
        await missed.wait()
        await alice.reaches(
            await alice.release(await alice.request(**await send(alice, archive()))), "released"
        )
        await node.disconnect()
    await node.connect()
    await jobs.send_folders_again(cloud.db)
    await alice.reaches(waiter, "active")
    assert len(node.driver.started) == 2


async def test_a_folder_that_is_too_large_or_no_archive_is_refused_and_leaves_nothing(
    cloud, alice, node, gpuaas
):
    await cloud.set_policy("allocation.max_sent_folder_mib", 1)
    large = archive(("large", os.urandom(2 << 20)))

    async def undeclared():
        yield large

    for content in (large, undeclared()):
        await alice.refused(413, "too_large", "POST", "sent-folders", content=content)
    for content in (b"", b"\x1f", archive(mode="w")):
        await alice.refused(400, "validation_error", "POST", "sent-folders", content=content)
    assert stored(cloud) == []

    (here := cloud.folder / "here").mkdir()
    (here / "weights.pt").write_bytes(large)
    assert "weights.pt" in (await gpuaas("run", "--send", "--", "true", cwd=here, code=1)).stderr
    for words in (["--fetch", "../up"], ["-d", "--fetch", "out"]):
        assert "--fetch" in (await gpuaas("run", *words, "--", "true", code=1)).stderr
    mine = await send(alice, archive())
    await (await cloud.new_member("bob", "admin")).refused(
        404, "sent_folder_not_found", "POST", "allocations", mine
    )
    assert await alice.items("allocations") == []
