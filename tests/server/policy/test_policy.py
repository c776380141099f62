import pytest

from gpuaas.server.policy import values
from gpuaas.server.policy.keys import KEYS
from tests.rigs.cloud import until

KEY = "allocation.max_duration_seconds"


async def test_a_project_overrides_its_org_which_overrides_the_global_value(cloud, node, admin, alice):
    async def longest(api=alice):
        job = await api.request(queue=True)
        await api.release(job)
        return job["duration"]

    await cloud.set_policy(KEY, 300)
    assert await longest() == 300
    await cloud.set_policy(KEY, 200, org_id=alice.user.personal_org_id)
    assert await longest() == 200
    await cloud.set_policy(KEY, None, project_id=alice.user.default_project_id)
    assert (await longest(), await longest(await cloud.new_user("bob"))) == (None, 300)
    await admin.ok("DELETE", f"admin/policies/{KEY}", params={"project_id": alice.user.default_project_id})
    await until(longest, 200)


async def test_every_key_takes_its_own_default_and_gives_it_back_unchanged(admin):
    for name, key in KEYS.items():
        assert (await admin.ok("PUT", f"admin/policies/{name}", {"value": key.default}))[
            "value"
        ] == key.default


@pytest.mark.parametrize("value", [9, 3601, "60", 60.5, True, None, [60]])
async def test_a_value_of_the_wrong_type_or_out_of_bounds_is_refused(admin, value):
    path = "admin/policies/billing.window_seconds"
    refusal = await admin.refused(400, "validation_error", "PUT", path, {"value": value})
    assert "from 10 to 3600" in refusal["message"]
    assert (await admin.get(path))["value"] == 60


async def test_an_unknown_key_is_a_404(admin):
    await admin.refused(404, "policy_not_found", "PUT", "admin/policies/billing.window", {"value": 60})


async def effective(api):
    [found] = [each for each in await api.items("policies") if each["key"] == KEY]
    return found["value"], found["source"], found["set_by"]


async def test_a_tenant_can_tighten_and_never_loosen_and_sees_where_a_value_comes_from(
    cloud, node, admin, alice
):
    assert await effective(alice) == (None, "default", None)
    await cloud.set_policy(KEY, 300)
    assert await effective(alice) == (300, "global", "operator")
    for looser in (301, None):
        await alice.refused(403, "insufficient_permissions", "PUT", f"policies/{KEY}", {"value": looser})
    await alice.ok("PUT", f"policies/{KEY}", {"value": 200, "level": "org"})
    await alice.refused(403, "insufficient_permissions", "PUT", f"policies/{KEY}", {"value": 250})
    await alice.ok("PUT", f"policies/{KEY}", {"value": 100})
    assert await effective(alice) == (100, "project", "tenant")

    await cloud.set_policy(KEY, 50, org_id=alice.user.personal_org_id)
    assert (await effective(alice), (await alice.request())["duration"]) == ((50, "org", "operator"), 50)
    query = {"project_id": alice.user.default_project_id}
    assert (await admin.get(f"admin/policies/{KEY}/effective", params=query))["source"] == "org"


async def test_a_tenant_sets_no_operators_key_and_a_projects_admin_nothing_for_the_org(cloud, alice):
    path = "policies/rate_limit.api_requests_per_minute"
    await alice.refused(403, "insufficient_permissions", "PUT", path, {"value": 5})
    bob = await cloud.new_member("bob", "admin")
    await bob.refused(403, "insufficient_permissions", "PUT", f"policies/{KEY}", {"value": 5, "level": "org"})


@pytest.mark.parametrize("signals_lost", [False, True])
async def test_a_change_reaches_another_replica_by_signal_or_else_by_age(cloud, monkeypatch, signals_lost):
    replica = await cloud.replica()
    if signals_lost:
        monkeypatch.setattr(replica.db.process.signals, "wake", lambda topic: None)
    else:
        monkeypatch.setattr(values, "_FRESH_SECONDS", 3600)

    async def seen():
        return (await values.current(replica.db)).get(KEYS[KEY])

    assert await seen() is None
    await cloud.set_policy(KEY, 77)
    await until(seen, 77)
