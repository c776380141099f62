import pytest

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
