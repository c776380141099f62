"""Walks the route table, so that a new route cannot leave out its access rule, audit entry or idempotency."""

import asyncio
import json
import re

from gpuaas.server import api
from gpuaas.server.kit.access import Access
from gpuaas.server.kit.routing import PREFIX, KeyRule
from tests.rigs.cloud import Api
from tests.rigs.components import ROOT

ROUTES = [route for routes in api.ROUTES for route in routes]
OPEN_TO_ANYONE = {"auth/personal/login"}
WITHOUT_A_KEY = {"auth/personal/login"}
NOTHING = "00000000-0000-7000-8000-000000000000"


def filled(route):
    return re.sub(r"{\w+}", NOTHING, route.path)


async def test_every_route_is_in_the_table_and_the_committed_schema_matches(cloud):
    schema = await Api(cloud).get("/openapi.json")
    served = {(method.upper(), path) for path, methods in schema["paths"].items() for method in methods}
    assert served - {(route.method, route.path) for route in ROUTES} == {
        ("GET", "/healthz"),
        ("GET", "/readyz"),
    }
    assert schema == json.loads((ROOT / "docs" / "openapi.json").read_text()), "Run `make openapi`."


async def test_strangers_get_401_before_anything_is_validated_or_looked_up(cloud):
    assert {
        route.path.removeprefix(PREFIX) for route in ROUTES if route.access is Access.PUBLIC
    } == OPEN_TO_ANYONE
    for route in ROUTES:
        if route.access is not Access.PUBLIC:
            await Api(cloud).refused(401, "token_missing", route.method, filled(route), content=b"{")
            await Api(cloud, "gput_guess").refused(
                401, "token_invalid", route.method, filled(route), content=b"{"
            )
    await Api(cloud).refused(401, "token_missing", "GET", "no-such-route")


async def test_tenants_get_403_from_every_admin_route(alice):
    for route in ROUTES:
        if "/admin/" in route.path:
            await alice.refused(403, "admin_required", route.method, filled(route), content=b"{")


async def test_every_mutation_is_audited_once_however_often_it_is_repeated_under_one_key(cloud, node, admin):
    await cloud.credit(admin, "10.00")
    await cloud.add_node("spare", cards=0)
    held = [await admin.allocate(), await admin.allocate()]
    token = await admin.post("tokens", {"name": "old"})
    credit = {"amount": "1.00", "reason": "test"}
    examples = [
        ("POST admin/users", None, {"username": "bob", "password": "long enough"}),
        ("POST admin/users/{id}/password", "admin", {"password": "long enough"}),
        ("POST users/me/password", None, {"current_password": "long enough", "password": "longer still"}),
        ("POST tokens", None, {"name": "new"}),
        ("DELETE tokens/{id}", token["id"], None),
        ("POST orgs", None, {"name": "Lab"}),
        ("POST projects", None, {"name": "vision"}),
        ("POST allocations", None, {"gpus": 1}),
        ("POST allocations/{id}/release", held[0]["id"], None),
        ("POST admin/allocations/{id}/force-release", held[1]["id"], {"reason": "test"}),
        ("POST admin/users/{id}/balance", "alice", credit),
        ("POST admin/orgs/{id}/balance", admin.user.personal_org_id, credit),
        ("POST admin/skus", None, {"name": "new", "gpu_counts": [1], "hourly_price": "1"}),
        ("PATCH admin/skus/{name}", "new", {"enabled": False}),
        ("PUT admin/policies/{key}", "billing.window_seconds", {"value": 30}),
        ("DELETE admin/policies/{key}", "billing.window_seconds", None),
        ("POST admin/nodes", None, {"name": "new"}),
        ("PATCH admin/nodes/{id}", "spare", {"region": "north"}),
        *(
            (f"POST admin/nodes/{{id}}/{verb}", "spare", None)
            for verb in ("probe", "drain", "resume", "join-token")
        ),
        ("POST admin/nodes/{id}/revoke", "spare", None),
        ("DELETE admin/nodes/{id}", "spare", None),
    ]
    mutations = {f"{r.method} {r.path.removeprefix(PREFIX)}": r for r in ROUTES if r.method != "GET"}
    assert {
        name.split()[1] for name, route in mutations.items() if route.key is KeyRule.EXEMPT
    } == WITHOUT_A_KEY
    # Signing in and out are in the identity tests: a token that has signed out cannot repeat anything.
    assert mutations.keys() - {name for name, _, _ in examples} == {
        "POST auth/personal/login",
        "POST auth/logout",
    }

    for number, (name, target, body) in enumerate(examples):
        method, path = re.sub(r"{\w+}", target or "", name).split()
        headers = {"X-Correlation-ID": f"walk-{number}"}
        replies = await asyncio.gather(
            *(admin.ok(method, path, body, key="k", headers=headers) for _ in range(3))
        )
        assert replies[0] == replies[1] == replies[2], name
        entries = await cloud.db.rows("SELECT * FROM audit_log WHERE correlation_id = $1", f"walk-{number}")
        assert [(row["action"], row["actor_id"]) for row in entries] == [
            (mutations[name].action, admin.user.id)
        ]
        assert entries[0]["target_id"], name


async def test_every_list_pages_to_its_end_and_refuses_a_bad_cursor(cloud, node, admin):
    await cloud.credit(admin, "10.00")
    await cloud.add_node("n2")
    await admin.post("admin/skus", {"name": "other", "gpu_counts": [1], "hourly_price": "1"})
    await admin.post("orgs", {"name": "Lab"})
    await admin.post("tokens", {"name": "second"})
    for _ in range(2):
        job = await admin.allocate()
        cloud.clock.advance(seconds=1)
        await admin.release(job)
        await admin.reaches(job, "released")

    lists = [route.path for route in ROUTES if "paging" in route.handler.__annotations__]
    assert len(lists) > 15
    for path in lists:
        whole, paged, query = await admin.items(path), [], {"page_size": 1}
        while True:
            page = await admin.get(path, params=query)
            paged += page["items"]
            if not page["next_cursor"]:
                break
            query["cursor"] = page["next_cursor"]
        assert paged[: len(whole)] == whole and len(whole) > 1, path
        for bad in ({"cursor": "nonsense"}, {"page_size": 501}, {"page_size": 0}):
            await admin.refused(400, "validation_error", "GET", path, params=bad)
