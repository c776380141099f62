import csv
import io
from datetime import timedelta

from gpuaas.server.kit import audit
from gpuaas.server.policy import retention
from tests.rigs.cloud import Api


async def found(api, path="admin/audit-logs", **query):
    return [(entry["actor_name"], entry["action"]) for entry in await api.items(path, params=query)]


async def test_refused_attempts_and_failed_sign_ins_are_on_record(cloud, admin, alice):
    viewer, ops = (
        await cloud.new_member("vera", "viewer"),
        await cloud.new_user("otto", role="ops", credit=None),
    )
    await alice.send("GET", "admin/users")
    await ops.send("POST", "admin/users", {})
    await viewer.send("POST", "allocations", {})
    await Api(cloud).send(
        "POST", "auth/personal/login", {"username": "alice", "password": "my-other-password"}
    )
    await Api(cloud).send("GET", "admin/users")

    assert await found(admin, outcome="refused") == [
        (None, "session.start"),
        ("vera", "allocation.create"),
        ("otto", "user.create"),
        ("alice", "access.attempt"),
    ]
    [failed] = await admin.items("admin/audit-logs", params={"action": "session.start"})
    assert (failed["target_id"], failed["address"]) == (alice.user.id, "127.0.0.1")
    assert "my-other-password" not in str(failed)


async def test_entries_are_filtered_and_a_project_sees_only_its_own(cloud, node, admin, alice):
    bob = await cloud.new_user("bob")
    job = await alice.allocate()
    cloud.clock.advance(seconds=10)
    await bob.allocate()
    await admin.post(f"admin/allocations/{job['id']}/force-release", {"reason": "test"})
    created, forced = ("alice", "allocation.create"), ("admin", "allocation.force_release")

    assert await found(admin, actor_id=alice.user.id) == [created]
    assert await found(admin, target_id=job["id"]) == [forced, created]
    assert await found(alice, "audit-logs", action="allocation") == [forced, created]
    assert await found(admin, action="allocation", until=cloud.clock.now().isoformat()) == [created]
    assert await found(admin, project_id=job["project_id"], since=cloud.clock.now().isoformat()) == [forced]
    assert await found(bob, "audit-logs", project_id=job["project_id"]) == []


async def test_the_export_has_every_entry_and_no_formula(cloud, admin):
    async with cloud.db.transaction() as tx:
        for number in range(1100):
            audit.record(tx, "test.fill", f'=CMD("{number}"),\n')
    text = (await admin.send("GET", "admin/audit-logs/export?action=test")).text
    targets = [row["target_id"] for row in csv.DictReader(io.StringIO(text))]
    assert sorted(targets) == sorted(f'\'=CMD("{number}"),\n' for number in range(1100))


async def test_a_month_is_dropped_once_all_of_it_is_past_retention(cloud, admin):
    await cloud.set_policy("audit.retention_days", 10)
    month = f"{cloud.clock.now():%Y-%m}"
    cloud.clock.time = (cloud.clock.now().replace(day=28) + timedelta(days=4)).replace(day=10)
    await retention.expire_audit_entries(cloud.db)
    assert await found(admin, action="sku.create") == [("admin", "sku.create")]

    cloud.clock.advance(days=1)
    await retention.expire_audit_entries(cloud.db)
    assert await found(admin, action="sku.create") == []
    assert await found(admin, target_id=month) == [(None, "audit.expire")]


async def test_an_entry_is_in_the_log_of_the_place_that_the_request_named(cloud, alice):
    org, project = alice.user.personal_org_id, alice.user.default_project_id
    manager = await cloud.new_member("petra", "admin")
    vera = (await cloud.new_member("vera", "viewer", org=org)).within(None)
    await vera.refused(403, "insufficient_permissions", "POST", f"projects/{project}/invitations", {})
    await vera.refused(403, "insufficient_permissions", "DELETE", f"orgs/{org}/members/alice")

    in_project, in_org = ("vera", "invitation.create"), ("vera", "member.remove")
    assert await found(vera, "audit-logs", outcome="refused") == []
    assert await found(manager, "audit-logs", actor="VERA") == [in_project]
    assert await found(alice, "audit-logs", actor="vera") == [in_org, in_project]
    assert ("admin", "balance.credit") in await found(alice, "audit-logs")


async def test_an_entry_names_what_was_acted_on_and_holds_nothing_that_the_route_ignored(alice):
    await alice.post("service-accounts", {"name": "ci"})
    token = await alice.post("service-accounts/ci/tokens", {"name": "t", "scopes": ["catalog:read"]})
    await alice.ok("DELETE", f"service-accounts/ci/tokens/{token['id']}?approved_by=admin")
    [entry] = await alice.items("audit-logs?action=token.revoke")
    assert (entry["target_id"], "approved_by" in entry["details"]) == (token["id"], False)
