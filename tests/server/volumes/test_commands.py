"""The commands that the other tests here do not pass through."""

import asyncio
import json

from tests.rigs.tenants_files import left_a_home


async def test_what_an_admin_sets_up_is_listed_and_can_be_undone(cloud, alice, node, gpuaas):
    async def admin(line, **options):
        return (await gpuaas("admin", *line.split(), who=cloud.admin, **options)).stdout

    async def user(line, **options):
        return (await gpuaas(*line.split(), **options)).stdout

    job, project = await left_a_home(alice, node), alice.user.default_project_id
    await alice.ok("PUT", "secrets/KEY", {"value": "x"})
    await asyncio.gather(
        admin("file-systems add nfs /mnt/nfs --node-label storage=nfs --for-org alice"),
        admin(f"host-mounts publish sets /srv/sets --project {project}"),
        admin("site-users set alice --uid 5001 --gid 500 --group physics=600"),
        admin("site-users set alice --uid 5001 --gid 500 --group physics", code=1),
        user("volumes create data --size 1.5G", code=1),
    )
    volume = json.loads(await user("volumes create data --file-system nfs -o json"))
    shown = {
        "storage=nfs": user("volumes file-systems"),
        "/mnt/nfs": admin("file-systems list"),
        "/srv/sets": user("volumes host-mounts"),
        project: admin("host-mounts list"),
        "physics=600": admin("site-users list"),
        volume["id"]: admin("volumes list"),
        "1024": user("volumes resize data --size 1TiB"),
        "available": user("volumes list"),
        "two": user(f"allocations files {job['name']}"),
    }
    for wanted, output in zip(shown, await asyncio.gather(*shown.values()), strict=True):
        assert wanted in output

    await admin(f"volumes delete {volume['id']}")
    undoing = ("file-systems remove nfs", "host-mounts withdraw sets", "site-users unset alice")
    await asyncio.gather(
        *map(admin, (*undoing, f"allocations delete-files {job['id']}")), user("secrets delete KEY")
    )
    for kind in ("volumes", "file-systems", "host-mounts", "site-users"):
        assert await cloud.admin.items(f"admin/{kind}") == []
    assert (await alice.items("secrets"), (await alice.reread(job))["files_kept_until"]) == ([], None)
