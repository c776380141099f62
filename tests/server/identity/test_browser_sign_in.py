"""The console's sign-in, by password and by link. Single sign-on is in `test_sign_on`."""

import asyncio
from http.cookies import SimpleCookie

import pytest

from gpuaas.server.identity import sign_in_links
from tests.rigs.cloud import Api
from tests.rigs.cookies import Browser, secret_in

LINK, RENEW, ME = "auth/browser/link", "auth/browser/renew", "users/me"


async def new_link(person):
    return (await person.post("auth/sign-in-links"))["path"]


@pytest.fixture
async def browser(cloud, alice):
    return await Browser(cloud).follow(await new_link(alice))


async def test_a_password_signs_a_browser_in_and_changing_it_signs_the_others_out(cloud, admin, browser):
    await admin.post("admin/users/alice/password", {"password": "long enough"})
    await browser.refused(401, "token_invalid", "GET", ME)
    login = {"username": "alice", "password": "long enough"}
    wrong = await Api(cloud).send("POST", "auth/browser/login", login | {"password": "not that one"})
    assert (wrong.status_code, wrong.headers.get("set-cookie")) == (401, None)

    await browser.sign_in("login", login)
    me = await browser.get(ME)
    assert (me["id"], me["has_password"]) == (browser.reply.json()["user_id"], True)
    assert browser.headers["Cookie"].partition("=")[2] not in browser.reply.text


async def test_neither_half_is_of_any_use_without_its_own_other_half(cloud, alice, browser):
    other, nobody = await Browser(cloud).follow(await new_link(alice)), Api(cloud)
    for name, value in browser.headers.items():
        await nobody.refused(401, "token_missing", "GET", ME, headers={name: value})
        await nobody.refused(401, "token_invalid", "POST", RENEW, headers={name: value})
        await other.refused(401, "token_invalid", "GET", ME, headers={name: value})
        half = value.rpartition("=")[2]
        await Api(cloud, half).refused(401, "token_invalid", "GET", ME)
        await nobody.refused(401, "token_invalid", "POST", "auth/token/refresh", {"refresh_token": half})
    assert (await browser.get(ME))["username"] == "alice"


async def test_a_download_may_carry_the_pages_half_in_its_address_and_a_change_may_not(cloud, alice, browser):
    project = await alice.post("projects", {"name": "vision"})
    await alice.within(project["id"]).post("service-accounts", {"name": "ci"})
    query = {"x-csrf-token": browser.headers["X-CSRF-Token"], "x-project-id": "vision"}
    link = {"headers": {"Cookie": browser.headers["Cookie"]}, "params": query}
    assert [each["name"] for each in await Api(cloud).items("service-accounts", **link)] == ["ci"]
    await Api(cloud).refused(401, "token_missing", "POST", "auth/logout", **link)
    await Api(cloud).refused(401, "token_missing", "GET", ME, params=query)


async def test_the_cookie_is_for_the_api_alone_hidden_from_scripts_and_secure_over_https(cloud, alice):
    for headers, name, secure in (
        ({}, f"gpuaas_console_{cloud.ports[0]}", False),
        ({"Host": "gpu.example.org", "X-Forwarded-Proto": "https"}, "gpuaas_console", True),
    ):
        browser = await Browser(cloud).follow(await new_link(alice), headers=headers)
        cookie = SimpleCookie(browser.reply.headers["set-cookie"])[name]
        assert (cookie["path"], cookie["domain"], cookie["samesite"]) == ("/api/v1/", "", "strict")
        assert (cookie["httponly"], bool(cookie["secure"])) == (True, secure)
        assert browser.reply.headers["cache-control"] == "no-store"
        assert (await browser.get(ME, headers=headers))["username"] == "alice"


async def test_tabs_renew_one_cookie_and_go_on_using_it_until_the_sign_in_ends(cloud, browser):
    await cloud.pass_time(hours=1)
    await browser.refused(401, "token_expired", "GET", ME)
    for reply in await asyncio.gather(*(browser.send("POST", RENEW) for _ in range(3))):
        assert (reply.status_code, reply.headers.get("set-cookie")) == (204, None)
    await browser.get(ME)

    await cloud.pass_time(days=29, hours=22, minutes=30)
    await browser.post(RENEW)
    await cloud.pass_time(minutes=30)
    await browser.refused(401, "token_expired", "GET", ME)
    await browser.refused(401, "token_invalid", "POST", RENEW)


async def test_logout_clears_the_cookie_and_a_copy_of_it_is_dead(alice, browser):
    [cleared] = SimpleCookie((await browser.send("POST", "auth/logout")).headers["set-cookie"]).values()
    assert browser.headers["Cookie"].startswith(f"{cleared.key}=")
    assert (cleared.value, cleared["max-age"], cleared["path"]) == ("", "0", "/api/v1/")
    await browser.refused(401, "token_invalid", "GET", ME)
    await browser.refused(401, "token_invalid", "POST", RENEW)
    assert "set-cookie" not in (await alice.send("POST", "auth/logout")).headers


async def test_a_link_works_once_and_for_an_hour(cloud, alice):
    raced, late = secret_in(await new_link(alice)), secret_in(await new_link(alice))
    await cloud.pass_time(minutes=59)
    await sign_in_links.forget_expired(cloud.db)
    replies = await asyncio.gather(*(Api(cloud).send("POST", LINK, raced) for _ in range(4)))
    assert sorted(reply.status_code for reply in replies) == [200, 401, 401, 401]
    assert "gpul_" not in str(await cloud.db.rows("SELECT details::text FROM audit_log")) + str(cloud.log)

    await cloud.pass_time(minutes=2)
    assert "gpuaas console" in (await Api(cloud).refused(401, "token_invalid", "POST", LINK, late))["message"]
    await sign_in_links.forget_expired(cloud.db)
    assert await cloud.db.value("SELECT count(*) FROM sign_in_links") == 0


async def test_a_link_gives_no_more_than_the_token_that_asked_for_it(cloud, alice):
    async def holder(**limits):
        return Api(cloud, (await alice.post("tokens", {"name": "t", **limits}))["token"])

    narrow = await holder(scopes=["allocations:write"])
    await narrow.refused(403, "insufficient_permissions", "POST", "auth/sign-in-links")
    revoked = await holder()
    links = [await new_link(revoked), await new_link(await holder(expires_in=60))]
    await revoked.post("auth/logout")
    await cloud.pass_time(minutes=1)
    for link in links:
        await Api(cloud).refused(401, "token_invalid", "POST", LINK, secret_in(link))


async def test_the_list_of_tokens_tells_sign_ins_from_api_tokens(alice, browser):
    await alice.post("tokens", {"name": "laptop"})
    kinds = [token["kind"] for token in (await browser.get("tokens"))["items"]]
    assert sorted(kinds) == ["api", "api", "session"], "the rig gives alice an API token too"
