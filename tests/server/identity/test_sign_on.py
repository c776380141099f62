"""Against a real OpenID provider."""

import asyncio
import base64
import hashlib
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from gpuaas.server.identity import external
from tests.rigs.cloud import Api, until
from tests.rigs.cookies import Browser
from tests.rigs.oidc import Provider
from tests.rigs.processes import Shell

VERIFIER = "v" * 43
CHALLENGE = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")
ADA = {"preferred_username": "ada", "email": "ada@example.org", "email_verified": True}
EXCHANGE, REFRESH = "auth/oidc/exchange", "auth/token/refresh"


@pytest.fixture(scope="module")
def running_provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(running_provider):
    running_provider.change(people={"1": ADA}, forge=None, away=False, keyFetches=0)
    return running_provider


@pytest.fixture
async def site(cloud, provider):
    cloud.clock.time = datetime.now(UTC)
    return await cloud.replica(**provider.settings)


async def approved(site, provider, subject="1"):
    query = {"redirect_uri": "http://127.0.0.1:9/callback", "code_challenge": CHALLENGE}
    started = await Api(site).get("auth/oidc/authorize", params=query)
    back = dict(parse_qsl(urlsplit(provider.approve(started["authorization_url"], subject)).query))
    assert back["state"] == started["state"]
    return {"code": back["code"], "state": back["state"], "code_verifier": VERIFIER}


async def sign_on(site, provider, subject="1"):
    session = await Api(site).post(EXCHANGE, await approved(site, provider, subject))
    return Api(site, session["access_token"]), {"refresh_token": session["refresh_token"]}


async def test_a_sign_in_begun_on_one_replica_ends_on_another_and_its_code_works_once(cloud, site, provider):
    body = await approved(site, provider)
    session = await Api(await cloud.replica(**provider.settings)).post(EXCHANGE, body)
    me = await Api(cloud, session["access_token"]).get("users/me")
    assert (me["username"], me["email"], me["role"]) == ("ada", "ada@example.org", "user")
    await Api(site).refused(401, "token_invalid", "POST", EXCHANGE, body)


async def test_a_code_is_of_no_use_with_another_verifier_or_state(site, provider):
    body, other = await approved(site, provider), await approved(site, provider)
    for change in ({"code_verifier": "w" * 43}, {"state": "made-up"}, {"state": other["state"]}):
        await Api(site).refused(401, "token_invalid", "POST", EXCHANGE, body | change)


@pytest.mark.parametrize(
    ("forge", "said"),
    [
        ({"aud": "another-client"}, "aud"),
        ({"aud": ["gpuaas", "another-client"], "azp": "another-client"}, "azp"),
        ({"iss": "https://other.example.org"}, "iss"),
        ({"nonce": "replayed"}, "nonce"),
        ({"sub": "2"}, "someone else"),
        ({"strangers_key": True}, "signature"),
    ],
)
async def test_an_id_token_that_fails_a_check_signs_nobody_in(cloud, site, provider, forge, said):
    provider.change(forge=forge)
    refusal = await Api(site).refused(401, "token_invalid", "POST", EXCHANGE, await approved(site, provider))
    assert said in refusal["message"]
    assert await cloud.db.value("SELECT count(*) FROM external_accounts") == 0


async def test_an_expired_id_token_signs_nobody_in(cloud, site, provider):
    body = await approved(site, provider)
    cloud.clock.advance(minutes=5)
    assert "expired" in (await Api(site).refused(401, "token_invalid", "POST", EXCHANGE, body))["message"]


async def test_keys_are_cached_and_fetched_again_on_rotation_or_an_admins_word(cloud, site, provider, admin):
    async def fetches_after_a_sign_in():
        await sign_on(site, provider)
        return provider.change()["keyFetches"]

    assert [await fetches_after_a_sign_in(), await fetches_after_a_sign_in()] == [1, 1]
    provider.change(rotate=True)
    assert [await fetches_after_a_sign_in(), await fetches_after_a_sign_in()] == [2, 2]

    elsewhere = await cloud.replica(**provider.settings)
    with site.db.process.signals.watch("oidc keys") as heard:
        assert len((await admin.at(elsewhere).post("admin/oidc/refresh-keys"))["key_ids"]) == 1
        await heard.wait()
    assert await fetches_after_a_sign_in() == 4


async def test_accounts_link_by_subject_and_never_by_name_or_address(site, provider, alice):
    await alice.ok("PATCH", "users/me", {"email": "alice@example.org"})
    lookalike = {"preferred_username": "Alice", "email": "alice@example.org", "email_verified": True}
    provider.change(people={"1": lookalike, "2": lookalike | {"email_verified": False}})
    first, second = [await (await sign_on(site, provider, subject))[0].get("users/me") for subject in "12"]
    assert len({first["id"], second["id"], alice.user.id}) == 3
    assert (first["username"].startswith("Alice-"), second["email"]) == (True, None)

    provider.change(people={"1": ADA})
    assert (await (await sign_on(site, provider))[0].get("users/me"))["id"] == first["id"]


async def test_without_personal_orgs_people_land_in_their_groups_project_and_leave_with_it(
    cloud, site, provider, admin
):
    org = await admin.post("orgs", {"name": "University"})
    vision, robots = [
        await admin.post("projects", {"name": n, "org_id": org["id"]}) for n in ("vision", "robots")
    ]
    for group, role in (("/vision", "viewer"), ("/vision/staff", "member")):
        await admin.post("admin/group-mappings", {"group": group, "role": role, "project_id": vision["id"]})
    await cloud.set_policy("tenancy.personal_orgs", False)
    provider.change(people={"1": ADA | {"groups": ["/vision", "/vision/staff", "/chess"]}})

    ada, refresh = await sign_on(site, provider)
    assert [project["name"] for project in await ada.items("projects")] == ["vision"]
    await ada.refused(402, "insufficient_balance", "POST", "allocations", {})
    await ada.refused(403, "admin_required", "POST", "orgs", {"name": "Mine"})

    await admin.ok("PUT", f"admin/projects/{robots['id']}/members/ada", {"role": "viewer"})
    provider.change(people={"1": ADA})
    ada = Api(site, (await Api(site).post(REFRESH, refresh))["access_token"])
    assert [project["name"] for project in await ada.items("projects")] == ["robots"]


async def test_a_refresh_asks_the_provider_and_ends_when_it_no_longer_vouches(cloud, site, provider):
    _, refresh = await sign_on(site, provider)
    for _ in range(2):
        session = await Api(site).post(REFRESH, refresh)
        refresh = {"refresh_token": session["refresh_token"]}
    provider.change(people={})
    await Api(site).refused(401, "token_invalid", "POST", REFRESH, refresh)
    await Api(cloud, session["access_token"]).refused(401, "token_invalid", "GET", "users/me")


async def test_a_browser_signs_on_and_each_renewal_asks_the_provider(site, provider):
    browser = await Browser(site).sign_in("exchange", await approved(site, provider))
    for _ in range(2):
        await browser.post("auth/browser/renew")
    provider.change(away=True)
    await browser.refused(503, "service_unavailable", "POST", "auth/browser/renew")
    assert (await browser.get("users/me"))["username"] == "ada"
    provider.change(away=False, people={})
    await browser.refused(401, "token_invalid", "POST", "auth/browser/renew")
    await browser.refused(401, "token_invalid", "GET", "users/me")


async def test_a_link_signs_one_of_the_providers_people_in_for_twelve_hours_only(cloud, site, provider):
    ada, _ = await sign_on(site, provider)
    browser = await Browser(site).follow((await ada.post("auth/sign-in-links"))["path"])
    await cloud.pass_time(hours=11)
    await browser.post("auth/browser/renew")
    await cloud.pass_time(hours=1)
    await browser.refused(401, "token_invalid", "POST", "auth/browser/renew")


async def test_a_disabled_user_cannot_come_back_through_the_provider(site, provider, admin):
    await sign_on(site, provider)
    await admin.ok("PATCH", "admin/users/ada", {"disabled": True})
    refusal = await Api(site).refused(401, "token_invalid", "POST", EXCHANGE, await approved(site, provider))
    assert "disabled" in refusal["message"]


async def test_a_provider_that_is_away_is_a_503_and_costs_nobody_their_sign_in(site, provider):
    _, refresh = await sign_on(site, provider)
    provider.change(away=True)
    await Api(site).refused(503, "service_unavailable", "POST", REFRESH, refresh)
    provider.change(away=False)
    await Api(site).post(REFRESH, refresh)


async def test_passwords_can_be_turned_off(cloud, provider, admin):
    await admin.post("admin/users/alice/password", {"password": "long enough"})
    login = {"username": "alice", "password": "long enough"}
    before = await Api(cloud).post("auth/personal/login", login)
    site = await cloud.replica(**provider.settings, local_sign_in=False)
    assert await Api(site).get("auth/methods") == {"password": False, "oidc": True}
    for path in ("auth/personal/login", "auth/browser/login"):
        await Api(site).refused(403, "insufficient_permissions", "POST", path, login)
    await Api(site).refused(401, "token_invalid", "POST", REFRESH, {"refresh_token": before["refresh_token"]})


@pytest.mark.parametrize("options", [[], ["--browser"]], ids=["device", "browser"])
async def test_the_cli_signs_in_refreshes_by_itself_and_signs_out(cloud, site, provider, tmp_path, options):
    shell = Shell(tmp_path)
    try:
        login = shell.start("auth", "login", "--url", site.url, *options, env={"BROWSER": "true"})
        url = (await until(lambda: re.search(r"pen (http\S+)\s", login.said())))[1]
        if back := provider.approve(url, "1"):
            assert "close this page" in (await asyncio.to_thread(httpx.get, back, trust_env=False)).text
        await until(login.poll, 0)
        assert "as ada" in login.said()

        # Our access token expires, and the provider's clock is not ours to move.
        await cloud.db.pool.execute("UPDATE tokens SET expires_at = $1 WHERE kind = 'sso'", cloud.clock.now())
        whos = await asyncio.gather(*(asyncio.to_thread(shell.json, "auth", "whoami") for _ in range(3)))
        assert [who["username"] for who in whos] == ["ada"] * 3
        await asyncio.to_thread(shell.run, "auth", "logout")
        assert await cloud.db.value("SELECT count(*) FROM tokens WHERE kind = 'sso'") == 0
    finally:
        shell.close()


@pytest.fixture
async def staff(site, provider, admin):
    """Ada, an admin of the org `uni` by her group, and the mapping that makes her one."""
    org = await admin.post("orgs", {"name": "uni"})
    provider.change(people={"1": ADA | {"groups": ["/staff"]}})
    ada, _ = await sign_on(site, provider)
    ada = Api(site, (await ada.post("tokens", {"name": "lasting"}))["token"])
    mapping = await admin.post(
        "admin/group-mappings", {"group": "/staff", "role": "admin", "org_id": org["id"]}
    )
    await ada.get("orgs/uni/invitations")
    return ada, mapping


async def test_a_groups_role_cannot_be_made_ones_own_and_goes_with_its_mapping(admin, staff):
    ada, mapping = staff
    own, lower = (
        await ada.post("orgs/uni/invitations", {"role": "admin"}),
        await admin.post("orgs/uni/invitations", {}),
    )
    await ada.refused(403, "insufficient_permissions", "PUT", "orgs/uni/members/ada", {"role": "admin"})
    await ada.refused(
        403, "insufficient_permissions", "POST", "auth/invitations/accept", {"token": own["token"]}
    )
    assert (await ada.post("auth/invitations/accept", {"token": lower["token"]}))["from_groups"]
    await admin.refused(409, "role_from_group", "DELETE", "orgs/uni/members/ada")

    await admin.ok("DELETE", f"admin/group-mappings/{mapping['id']}")
    await ada.refused(404, "org_not_found", "GET", "orgs/uni")


async def test_a_groups_role_lapses_for_someone_who_never_signs_in_again(cloud, staff):
    ada, _ = staff
    await cloud.set_policy("auth.session_seconds", 86400)
    cloud.clock.advance(hours=23)
    await external.let_groups_lapse(cloud.db)
    await ada.get("orgs/uni")
    cloud.clock.advance(hours=2)
    await external.let_groups_lapse(cloud.db)
    await ada.refused(404, "org_not_found", "GET", "orgs/uni")
