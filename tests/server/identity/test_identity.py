from tests.rigs.cloud import Api

LOGIN = "auth/personal/login"


async def sign_in(cloud, username, password):
    return Api(
        cloud, (await Api(cloud).post(LOGIN, {"username": username, "password": password}))["access_token"]
    )


async def test_a_new_user_signs_in_to_an_empty_personal_org_and_out_again(cloud, admin):
    made = await admin.post("admin/users", {"username": "Bob", "password": "correct horse", "role": "user"})
    assert (await cloud.db.value("SELECT password_hash FROM users WHERE id = $1", made["id"])).startswith(
        "$argon2id$"
    )
    await admin.refused(
        409, "user_already_exists", "POST", "admin/users", {"username": "bob", "password": "12345678"}
    )

    bob = await sign_in(cloud, "bob", "correct horse")
    assert (await bob.get("users/me"), await bob.balance()) == (made, 0)
    assert [project["name"] for project in await bob.items("projects")] == ["default"]
    await bob.post("auth/logout")
    await bob.refused(401, "token_invalid", "GET", "users/me")
    actions = [
        entry["action"] for entry in await admin.items("admin/audit-logs") if entry["actor_id"] == made["id"]
    ]
    assert actions == ["session.end", "session.start"]


async def test_a_wrong_password_an_unknown_user_and_one_without_a_password_look_alike(cloud, admin):
    await admin.post("admin/users", {"username": "bob", "password": "correct horse"})
    messages = {
        (await Api(cloud).refused(401, "token_invalid", "POST", LOGIN, {"username": name, "password": ""}))[
            "message"
        ]
        for name in ("bob", "nobody", "alice")
    }
    assert len(messages) == 1


async def test_a_new_password_ends_other_sign_ins_but_not_api_tokens(cloud, admin, alice):
    await admin.post("admin/users/alice/password", {"password": "first password"})
    here, there = [await sign_in(cloud, "alice", "first password") for _ in range(2)]
    change = {"current_password": "a guess", "password": "second password"}
    await here.refused(403, "insufficient_permissions", "POST", "users/me/password", change)
    await here.post("users/me/password", change | {"current_password": "first password"})

    await there.refused(401, "token_invalid", "GET", "users/me")
    for api in (here, alice, await sign_in(cloud, "alice", "second password")):
        assert (await api.get("users/me"))["username"] == "alice"


async def test_a_token_works_until_it_expires_or_its_owner_revokes_it(cloud, admin, alice):
    brief = await alice.post("tokens", {"name": "brief", "expires_in": 60})
    lasting = await alice.post("tokens", {"name": "lasting"})
    await Api(cloud, brief["token"]).get("users/me")
    cloud.clock.advance(seconds=60)
    await Api(cloud, brief["token"]).refused(401, "token_expired", "GET", "users/me")

    await admin.refused(404, "token_not_found", "DELETE", f"tokens/{lasting['id']}")
    await Api(cloud, lasting["token"]).get("users/me")
    await alice.ok("DELETE", f"tokens/{lasting['id']}")
    await Api(cloud, lasting["token"]).refused(401, "token_invalid", "GET", "users/me")


async def test_another_tenants_things_do_not_exist(cloud, node, alice):
    job = await alice.allocate(name="secret")
    bob = await cloud.new_user("bob")
    for reference in (job["id"], "secret"):
        for method, rest in (("GET", ""), ("GET", "?wait=final"), ("GET", "/logs"), ("POST", "/release")):
            await bob.refused(404, "allocation_not_found", method, f"allocations/{reference}{rest}")
    await bob.refused(
        404, "project_not_found", "GET", "allocations", headers={"X-Project-ID": job["project_id"]}
    )
    await bob.refused(404, "project_not_found", "GET", f"projects/{job['project_id']}")
    await bob.refused(404, "org_not_found", "GET", f"orgs/{alice.user.personal_org_id}")
    await bob.refused(
        404, "org_not_found", "POST", "projects", {"name": "x", "org_id": alice.user.personal_org_id}
    )
    assert await bob.items("allocations") == await bob.items("billing/usage") == []
    assert await alice.status(job) == "active"


async def test_a_project_owns_its_allocations_and_its_org_pays(cloud, node, admin, alice):
    org = await alice.post("orgs", {"name": "Lab"})
    await alice.post("projects", {"name": "vision", "org_id": org["id"]})
    await alice.refused(
        409, "project_already_exists", "POST", "projects", {"name": "Vision", "org_id": org["id"]}
    )
    there = {"X-Project-ID": "vision"}
    await alice.refused(402, "insufficient_balance", "POST", "allocations", {}, headers=there)
    await admin.post(f"admin/orgs/{org['id']}/balance", {"amount": "5.00", "reason": "grant"}, key="k")

    job = await alice.post("allocations", {}, headers=there)
    await alice.get(f"allocations/{job['id']}?wait=active", headers=there)
    await alice.refused(404, "allocation_not_found", "GET", f"allocations/{job['id']}")
    cloud.clock.advance(seconds=10)
    await alice.post(f"allocations/{job['id']}/release", headers=there)
    assert ((await alice.get("billing/balance", headers=there))["balance"], await alice.balance()) == (
        "4.99",
        100,
    )
    await alice.refused(400, "validation_error", "GET", "allocations", headers={"X-Project-ID": "default"})
