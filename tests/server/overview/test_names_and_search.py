async def test_things_carry_the_names_and_the_role_that_a_page_shows(cloud, node, alice, admin):
    job = await alice.allocate()
    waiter = await alice.request(8, queue=True)
    bob = await cloud.new_member("bob", "viewer")

    async def roles(api, path):
        return {each.get("org_name", each["name"]): each["role"] for each in await api.items(path)}

    assert (job["node_name"], job["project_name"], job["created_by_name"]) == ("n1", "default", "alice")
    assert waiter["node_name"] is None
    assert await roles(bob, "projects") == {"alice": "viewer", "bob": "owner"}
    assert await roles(bob, "orgs") == {"alice": None, "bob": "owner"}
    assert await roles(admin, "admin/orgs") == {"admin": "owner", "alice": None, "bob": None}
    made = await alice.post("projects", {"name": "new"})
    assert (made["org_name"], made["role"]) == ("alice", "owner")


async def test_lists_are_searched_in_any_case_and_no_character_is_special(cloud, node, alice, admin):
    bob = await cloud.new_user("bob")
    await admin.ok("PATCH", "admin/users/bob", {"email": "robert@example.org"})
    other = await alice.post("projects", {"name": "other"})
    await alice.allocate(name="train-a")
    await alice.within(other["id"]).allocate(name="eval")
    await bob.request(8, name="train-b", queue=True)

    async def names(api, path, **query):
        return sorted(each.get("name") or each["username"] for each in await api.items(path, params=query))

    assert await names(admin, "admin/users", search="ROBERT@") == ["bob"]
    assert await names(admin, "admin/orgs", search="LIC") == ["alice"]
    assert await names(alice, "allocations", search="Train") == ["train-a"]
    assert await names(admin, "admin/allocations", search="Train") == ["train-a", "train-b"]
    assert await names(admin, "admin/allocations", node="n1") == ["eval", "train-a"]
    assert await names(admin, "admin/allocations", project="other") == ["eval"]
    assert await names(admin, "admin/allocations", project=bob.user.default_project_id) == ["train-b"]
    for path in ("admin/users", "admin/orgs", "admin/nodes", "admin/allocations", "admin/fleet"):
        assert await names(admin, path, search="%") == await names(admin, path, search="_") == []
        await admin.refused(400, "validation_error", "GET", path, params={"search": "a\0"})
    await admin.refused(400, "validation_error", "GET", "admin/allocations", params={"project": "default"})
    await admin.refused(404, "project_not_found", "GET", "admin/allocations", params={"project": "none"})
