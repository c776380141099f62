"""Volumes, and the site's folders and accounts, as real workloads find them."""

import json
import os
import shutil
from pathlib import Path

from gpuaas.agent.drivers.sandbox import open_sandbox_driver
from gpuaas.server.storage import volumes_files
from gpuaas.wire.workloads import SiteAccount
from tests.agent.drivers.machine import mount
from tests.agent.drivers.rig import make_spec
from tests.rigs.cloud import until
from tests.rigs.tenants_files import at, fetched, finish, run

ODD = "/mnt/my données/a b"


async def test_files_of_any_mode_outlive_their_allocation_and_stay_usable(cloud, alice, agent, gpuaas):
    await gpuaas("volumes", "create", "data", "--size", "5G")
    write = f"cd '{ODD}'; umask 077; mkdir private; echo one > 'private/é 1'; touch ro; chmod 400 ro"
    await gpuaas("run", "-v", f"data:{ODD}", "--", "sh", "-ec", write)
    await agent.stop()
    await until(lambda: cloud.db.value("SELECT status FROM nodes"), "offline")
    await agent.start()

    edit = "cd ~/.cache/x; touch ../beside; echo two >> 'private/é 1'; chmod 600 ro; rm ro; cat private/*"
    assert await run(alice, edit, volumes=[at("data", "/home/tenant/.cache/x")]) == "one\ntwo\n"
    assert await run(alice, "ls", volumes=[at("data", "/home/tenant")]) == "private\n"
    refused = await gpuaas("run", "-v", "data:/data:ro", "--", "touch", "/data/new", code=1)
    assert "Read-only file system" in refused.stdout

    listed = json.loads((await gpuaas("volumes", "files", "data", "private", "-o", "json")).stdout)
    assert [(each["path"], each["size_bytes"]) for each in listed] == [("private/é 1", 8)]
    await gpuaas("volumes", "fetch", "data", cwd=cloud.folder)
    assert (cloud.folder / "data" / "private" / "é 1").read_text() == "one\ntwo\n"

    await gpuaas("volumes", "delete", "data")
    await volumes_files.tend(cloud.db)
    await until(lambda: list((agent.folder / "volumes").iterdir()), [])


async def test_links_and_dots_lead_nowhere_outside_a_volume(alice, agent):
    other = await alice.post("volumes", {"name": "other"})
    await alice.post("volumes", {"name": "data"})
    await run(alice, "echo theirs > /other/file", volumes=[at("other", "/other")])
    links = {"beside": f"../{other['id']}", "whole": f"{agent.folder}/volumes/{other['id']}/file"}
    script = "".join(f"ln -s {target} {name}; " for name, target in links.items())
    script += "mkfifo pipe; cat beside/file whole 2>&1 | grep -c 'No such'; ls -d ../*a*"
    assert await run(alice, f"cd /data; {script}", volumes=[at("data", "/data")]) == "2\n../data\n../var\n"

    assert await fetched(alice, "volumes/data") == links
    assert await fetched(alice, "volumes/data", "whole") == {"whole": links["whole"]}
    for route in ("volumes/data/files", "volumes/data/files/archive"):
        for path in ("beside/file", "whole/file", "pipe/x", "missing", "n" * 300):
            await alice.refused(404, "file_not_found", "GET", route, params={"path": path})
        for path in (links["beside"], links["whole"], "a/../.."):
            await alice.refused(400, "storage_path_traversal", "GET", route, params={"path": path})
    await alice.refused(404, "file_not_found", "GET", "volumes/data/files?path=beside")


async def test_a_shared_volume_has_the_same_files_on_each_node_and_is_never_silently_empty(
    cloud, alice, admin, new_agent, scratch
):
    (shared := scratch / "nfs").mkdir()
    mount("tmpfs", shared, "tmpfs", options="size=1m")
    agents = [await new_agent(name) for name in ("n1", "n2")]
    await admin.post("admin/file-systems", {"name": "nfs", "path": str(shared)})
    volume = await alice.post("volumes", {"name": "data", "file_system": "nfs"})
    mounted = {"volumes": [at("data", "/data")]}

    first = await finish(alice, "umask 077; echo kept > /data/file", **mounted)
    await admin.post(f"admin/nodes/{first['node_id']}/drain")
    second = await finish(alice, "echo more >> /data/file; head -c 2M /dev/zero > /data/large", **mounted)
    assert {first["node_id"], second["node_id"]} == {agent.id for agent in agents}
    assert "No space left on device" in second["output"]
    assert await fetched(alice, "volumes/data", "file") == {"file": b"kept\nmore\n"}

    shutil.rmtree(shared / volume["id"])
    failed = await finish(alice, "true", **mounted)
    assert (failed["status"], failed["reason_code"], failed["cost"]) == (
        "failed",
        "volume_unavailable",
        "0.00",
    )


async def test_a_published_folder_is_read_only_and_for_the_chosen_projects(
    cloud, alice, agent, scratch, gpuaas
):
    (datasets := scratch / "data sets").mkdir(mode=0o777)
    (datasets / "mnist").write_text("digits\n")
    datasets.chmod(0o777)
    bob = await cloud.new_user("bob")

    async def publish(name, source, path, *options):
        words = [name, source, "--at", path, "--project", alice.user.default_project_id, *options]
        await gpuaas("admin", "host-mounts", "publish", *words, who=cloud.admin)

    await publish("sets", datasets, "/site/sets")
    await publish("far", "/nowhere", "/far", "--node-label", "region=far")
    output = await run(alice, "cat /site/sets/mnist; touch /site/sets/new 2>&1 || true")
    assert output.startswith("digits\n") and "Read-only file system" in output
    assert await run(bob, "test -e /site || echo none") == "none\n"

    await publish("sets", scratch, "/site/sets")
    assert "keeps closed" in (await finish(alice, "true"))["reason"]
    await cloud.admin.ok("DELETE", "admin/host-mounts/sets")
    assert await run(alice, "test -e /site || echo none") == "none\n"


async def test_a_mapped_user_runs_as_the_sites_account_in_its_home(cloud, alice, new_agent, scratch, gpuaas):
    await new_agent()
    (nfs := scratch / "nfs").mkdir()
    mount("tmpfs", "/srv", "tmpfs", options="mode=755")
    (home := Path("/srv/homes/alice")).mkdir(mode=0o700, parents=True)
    os.chown(home, 5001, 500)
    (nfs / "results").write_text("physics only\n")
    os.chown(nfs / "results", 0, 600)
    (nfs / "results").chmod(0o640)
    published = {"source": str(nfs), "path": "/lab", "project_ids": [alice.user.default_project_id]}
    await cloud.admin.ok("PUT", "admin/host-mounts/lab", published)
    account = "--uid 5001 --gid 500 --login ada --group physics=600 --home /srv/homes/alice"
    await gpuaas("admin", "site-users", "set", "alice", *account.split(), who=cloud.admin)

    script = "id; pwd; echo $HOME $USER; cat /lab/results; touch mine /home/tenant/kept"
    job = await finish(alice, f"{script}; grep CapEff /proc/self/status > /dev/stdout")
    assert job["output"].splitlines() == [
        "uid=5001(ada) gid=500(ada) groups=500(ada),600(physics)",
        *("/srv/homes/alice", "/srv/homes/alice ada", "physics only", "CapEff:\t0000000000000000"),
    ]
    assert job["site_user"] == "ada"
    assert (home / "mine").stat()[4:6] == (5001, 500)

    colleague = await cloud.new_member("bob", "admin")
    assert "Permission denied" in (await finish(colleague, "cat /lab/results"))["output"]
    await colleague.refused(403, "insufficient_permissions", "GET", f"allocations/{job['id']}/files")
    assert await fetched(alice, f"allocations/{job['id']}") == {"kept": b""}

    await alice.post("volumes", {"name": "data"})
    mounted = {"volumes": [at("data", "/data")]}
    await run(alice, "mkdir /data/d; echo ada > /data/d/file", **mounted)
    await run(colleague, "echo bob >> /data/d/file; echo bob > /data/d/new", **mounted)
    assert await run(alice, "echo ada >> /data/d/new; cat /data/d/*", **mounted) == "ada\nbob\nbob\nada\n"


async def test_a_process_that_joins_a_mapped_users_sandbox_is_that_user(scratch):
    driver = await open_sandbox_driver(scratch / "state")
    account = SiteAccount(login="ada", uid=5001, gid=500, groups={"physics": 600})
    workload = await driver.start(make_spec(None, user=account), [])
    try:
        visitor = await workload.enter("id", {})
        assert await visitor.exit_code == 0
        assert os.read(visitor.fd, 1000) == b"uid=5001(ada) gid=500(ada) groups=500(ada),600(physics)\n"
        os.close(visitor.fd)
    finally:
        await workload.clean()
        await driver.close()


async def test_an_agent_that_is_not_root_refuses_a_mapped_user(alice, admin, new_agent):
    await new_agent(ordinary=True)
    await admin.ok("PUT", "admin/site-users/alice", {"uid": 5001, "gid": 500})

    job = await finish(alice, "true")
    assert (job["status"], job["reason_code"]) == ("failed", "site_user_unavailable")
