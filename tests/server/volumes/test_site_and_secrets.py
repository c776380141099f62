import logging

from gpuaas.server.kit import sealing
from gpuaas.server.kit.resealing import reseal
from tests.rigs.tenants_files import at

VALUE = "hf_x9 'q\" $(é)"


async def everything_stored(cloud):
    tables = await cloud.db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    return repr([[tuple(row) for row in await cloud.db.rows(f"SELECT * FROM {name}")] for (name,) in tables])


async def test_a_secret_reaches_the_command_and_nothing_else(cloud, alice, new_agent, gpuaas, caplog, capfd):
    caplog.set_level(logging.INFO)
    await new_agent()
    said = [await gpuaas("secrets", "set", "HF_TOKEN", "-o", "json", stdin=f"\ufeff{VALUE}\r\n")]
    await gpuaas("secrets", "set", "KEY", stdin="two\nlines\n")
    said.append(await gpuaas("secrets", "set", "OOPS", VALUE, code=1))
    said.append(await gpuaas("secrets", "list", "-o", "json"))

    script = 'printf "%s|%s" "$HF_TOKEN" "$KEY" | od -An -v -tx1'
    ran = await gpuaas("run", "--secret", "HF_TOKEN", "--secret", "KEY", "--", "sh", "-c", script)
    assert bytes.fromhex(ran.stdout).decode() == f"{VALUE}|two\nlines\n"
    assert bytes.fromhex((await gpuaas("run", "--", "sh", "-c", script)).stdout) == b"|"
    printed = [each.stdout + each.stderr for each in said]
    seen = repr((printed, cloud.log, caplog.text, capfd.readouterr(), await everything_stored(cloud)))
    assert "HF_TOKEN" in seen and "hf_x9" not in seen


async def test_a_waiter_gets_a_secret_as_it_is_at_the_start(cloud, alice, node):
    for name in ("KEPT", "GONE"):
        await alice.ok("PUT", f"secrets/{name}", {"value": "old"})
    blocker = await alice.allocate(8)
    orphan, waiter = [await alice.request(queue=True, secrets=[name]) for name in ("GONE", "KEPT")]
    await alice.ok("PUT", "secrets/KEPT", {"value": "new"})
    await alice.ok("DELETE", "secrets/GONE")
    cloud.db.process.keyring = sealing.Keyring(f"{sealing.generate_key('k2')},{cloud.settings.secret_key}")
    assert (await reseal(cloud.db))["project_secrets.sealed"] == 1

    await alice.release(blocker)
    assert node.workload(await alice.reaches(waiter, "active")).spec.env == {"KEPT": "new"}
    assert (await alice.reread(orphan))["reason_code"] == "secret_not_found"
    bob = await cloud.new_user("bob")
    await bob.refused(404, "secret_not_found", "POST", "allocations", {"secrets": ["KEPT"]})
    await alice.refused(400, "validation_error", "POST", "allocations", {"secrets": ["A"], "env": {"A": "1"}})
    for name, value in (("GPUAAS_GPU_IDS", "1"), ("1st", "1"), ("EMPTY", ""), ("LONG", "é" * 50_001)):
        await alice.refused(400, "validation_error", "PUT", f"secrets/{name}", {"value": value})


async def test_a_waiter_gets_no_account_or_folder_that_was_withdrawn_meanwhile(cloud, alice, admin, node):
    published = {"source": "/srv/sets", "path": "/sets", "project_ids": [alice.user.default_project_id]}
    await admin.ok("PUT", "admin/host-mounts/sets", published)
    await admin.ok("PUT", "admin/site-users/alice", {"uid": 5001, "gid": 500})
    bob = await cloud.new_member("bob", "member")
    blocker = await alice.allocate(8)
    mapped, plain = await alice.request(queue=True), await bob.request(queue=True)
    assert (node.workload(blocker).spec.user.login, plain["site_user"]) == ("alice", None)

    await admin.ok("DELETE", "admin/site-users/alice")
    await admin.ok("DELETE", "admin/host-mounts/sets")
    await alice.release(blocker)
    assert node.workload(await bob.reaches(plain, "active")).spec.host_mounts == []
    assert (await alice.reread(mapped))["reason_code"] == "site_user_changed"


async def test_root_and_overlapping_paths_cannot_be_given_out(alice, admin, node):
    for fault in ({"uid": 0}, {"gid": 0}, {"groups": {"wheel": 0}}, {"login": "root"}, {"login": "a:b"}):
        await admin.refused(
            400, "validation_error", "PUT", "admin/site-users/alice", {"uid": 1, "gid": 1} | fault
        )
    for home in ("/", "/home", "/home/tenant/x", "/etc/x", "/a:b", "/a/../etc"):
        body = {"uid": 1, "gid": 1, "home": home}
        await admin.refused(400, "validation_error", "PUT", "admin/site-users/alice", body)

    published = {"source": "/srv/sets", "path": "/sets", "project_ids": [alice.user.default_project_id]}
    await admin.ok("PUT", "admin/host-mounts/sets", published)
    inside = published | {"path": "/sets/more"}
    await admin.refused(409, "host_mount_already_exists", "PUT", "admin/host-mounts/more", inside)
    await alice.post("volumes", {"name": "data"})
    refusal = await alice.refused(
        400, "validation_error", "POST", "allocations", {"volumes": [at("data", "/sets/x")]}
    )
    assert "the site's /sets" in refusal["message"]
