import hashlib
import json
import random
import socket
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.asyncio.client import connect

from gpuaas.server.access.proxy import front
from tests.rigs.cloud import until
from tests.rigs.components import require
from tests.rigs.cookies import Browser
from tests.server.access.screen import terminal


class Site:
    """One port of an allocation, reached through one server, whatever its name resolves to."""

    def __init__(self, server, url):
        self._server, self.origin, self.host = server, url, urlsplit(url).netloc

    def _request(self, path, method="GET", headers=None, **options):
        headers = {"Host": self.host, **(headers or {})}
        return httpx.Request(method, self._server.url + path, headers=headers, **options)

    async def send(self, *arguments, stream=False, **options):
        return await self._server.http.send(self._request(*arguments, **options), stream=stream)

    async def status(self, *arguments, **options):
        return (await self.send(*arguments, **options)).status_code

    def socket(self, path="/socket", **options):
        near = socket.create_connection(("127.0.0.1", urlsplit(self._server.url).port))
        return connect(f"ws://{self.host}{path}", sock=near, proxy=None, max_size=None, **options)

    async def cookie(self, person, name="app", port=8000):
        link = await person.post(f"allocations/{name}/ports/{port}/link")
        reply = await self.send(link["url"].removeprefix(self.origin))
        return {"Cookie": reply.headers["set-cookie"].partition(";")[0]}


def bearer(person):
    return {"Authorization": f"Bearer {person.token}"}


async def start_app(server, person, name="app", address="127.0.0.1"):
    require(Path("/usr/bin/python3").exists(), "python3 is not installed in /usr")
    source = Path(__file__).with_name("app.py").read_text()
    await person.allocate(0, sku="cpu", name=name, command=["/usr/bin/python3", "-c", source, address])
    assert (await person.send("GET", f"allocations/{name}/logs?timeout=30")).text.startswith("listening")
    return Site(server, (await person.get(f"allocations/{name}/ports/8000"))["url"])


@pytest.fixture
async def site(cloud, node, alice):
    return await start_app(cloud, alice)


async def test_requests_bodies_and_streamed_replies_pass_whole(gateway, node, alice):
    site, own = await start_app(gateway, alice), bearer(alice)
    assert site.host.split(":")[0].endswith(".localhost")
    told = (await site.send("/api/v1/a%2Fb%20c/é?x=1&y=%26", headers=own)).json()
    assert (told["path"], told["headers"]["host"]) == ("/api/v1/a%2Fb%20c/%C3%A9?x=1&y=%26", "localhost:8000")
    assert told["headers"]["x-forwarded-host"] == site.host
    assert await site.status("/", "HEAD", own) == 200 and await site.status("/forbidden", headers=own) == 403

    body = random.Random(1).randbytes(5_000_000)

    async def in_parts():
        yield body[:70_000]
        yield body[70_000:]

    for content in (body, in_parts()):
        again = (await site.send("/", "PUT", own, content=content)).json()
        assert (again["sha256"], again["peer"]) == (hashlib.sha256(body).hexdigest(), told["peer"])

    reply = await site.send("/events", headers=own, stream=True)
    chunks = reply.aiter_raw()
    assert await anext(chunks) == b"data: first\n\n"
    await site.send("/go-on", headers=own)
    assert await anext(chunks) == b"data: second\n\n"
    await reply.aclose()

    async def app_knows_we_left():
        return (await site.send("/", headers=own)).json()["left"]

    await until(app_knows_we_left)


async def test_a_websocket_passes_its_subprotocols_frames_and_close_code(gateway, node, alice):
    site = await start_app(gateway, alice)
    async with site.socket(subprotocols=["a", "b"], additional_headers=bearer(alice)) as client:
        told = json.loads(await client.recv())
        assert (told["sec-websocket-protocol"], client.subprotocol) == ("a, b", "b")
        assert "authorization" not in told
        for frame in (bytes(range(256)), "zwölf", b"", "", random.Random(2).randbytes(3_000_000)):
            await client.send(frame)
            assert await client.recv() == frame
        await client.send("close")
        await client.wait_closed()
        assert (client.close_code, client.close_reason) == (4321, "asked")
    for path, headers, status in (("/forbidden", bearer(alice), 403), ("/socket", {}, 401)):
        with pytest.raises(InvalidStatus) as refused:
            await site.socket(path, additional_headers=headers)
        assert refused.value.response.status_code == status


async def test_an_app_is_private_to_the_projects_members(cloud, alice, site):
    member, viewer = await cloud.new_member("mel", "member"), await cloud.new_member("vic", "viewer")
    people = (member, viewer, await cloud.new_user("bob"), cloud.admin)
    assert [await site.status("/", headers=bearer(each)) for each in people] == [200, 403, 401, 401]
    narrow = await alice.post("tokens", {"name": "narrow", "scopes": ["allocations:read"]})
    assert await site.status("/", headers={"X-Gpuaas-Token": narrow["token"]}) == 403
    nobodys = Site(cloud, f"http://8000-{'0' * 32}.localhost")
    for each in (site, nobodys):
        reply = await each.send("/", headers={"Accept": "text/html"})
        assert reply.status_code == 401 and "gpuaas ports open" in reply.text


async def test_a_link_works_once_and_its_cookie_opens_one_port_from_its_own_pages(cloud, alice, site):
    link = await alice.post("allocations/app/ports/8000/link", {"path": "//elsewhere/lab?token=x"})
    path, next_port = (
        link["url"].removeprefix(site.origin),
        Site(cloud, site.origin.replace("8000-", "8001-")),
    )
    assert await next_port.status(path) == 401
    reply = await site.send(path)
    assert (reply.status_code, reply.headers["location"]) == (303, f"{site.origin}//elsewhere/lab?token=x")
    assert "HttpOnly" in reply.headers["set-cookie"] and "Domain" not in reply.headers["set-cookie"]
    assert await site.status(path) == 401

    cookie = {"Cookie": "gpuaas_app=planted; " + reply.headers["set-cookie"].partition(";")[0]}
    other = await start_app(cloud, alice, "other")
    assert [await each.status("/", headers=cookie) for each in (site, next_port, other)] == [200, 401, 401]
    for method, headers, status in (
        ("POST", {"Origin": site.origin, "Sec-Fetch-Site": "same-origin"}, 200),
        ("POST", {"Origin": other.origin}, 403),
        ("POST", {"Origin": "null"}, 403),
        ("GET", {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}, 403),
        ("GET", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ):
        assert await site.status("/", method, cookie | headers) == status, headers
    with pytest.raises(InvalidStatus, match="403"):
        await site.socket(origin=other.origin, additional_headers=cookie)


async def test_our_cookies_and_tokens_never_reach_the_app_and_its_own_do(cloud, alice, site):
    ours = (await site.cookie(alice))["Cookie"]
    sent = {
        "Cookie": f"a=1; {ours}; __Host-gpuaas_session=x; b=2",
        "X-Forwarded-For": "",
        "X-Project-ID": "p",
    }
    for way in (bearer(alice), {"X-Gpuaas-Token": alice.token}, {"X-Api-Key": alice.token}):
        reply = await site.send("/", headers=sent | way)
        told = reply.json()["headers"]
        assert (told["cookie"], told["x-forwarded-for"]) == ("a=1; b=2", "127.0.0.1")
        assert alice.token not in reply.text and "x-project-id" not in told
    link = (await alice.post("auth/sign-in-links"))["path"]
    browser = await Browser(cloud).follow(link)
    reply = await site.send("/", headers=browser.headers | bearer(alice) | {"X-Next": link})
    assert not {"cookie", "x-csrf-token", "x-next"} & set(reply.json()["headers"])
    assert await site.status("/", headers=browser.headers) == 401
    told = (await site.send("/", headers=bearer(alice) | {"X-CSRF-Token": "the app's own"})).json()
    assert told["headers"]["x-csrf-token"] == "the app's own"
    theirs = {"X-Gpuaas-Token": alice.token, "Authorization": "Bearer sk-the-apps-own"}
    assert (await site.send("/", headers=theirs)).json()["headers"]["authorization"] == theirs[
        "Authorization"
    ]
    async with site.socket(subprotocols=["b", alice.token], additional_headers={"Cookie": ours}) as client:
        assert "gpu" not in await client.recv()

    wanted = [
        ("Set-Cookie", "a=1; Domain=.localhost; Path=/"),
        ("Set-Cookie", "gpuaas_app=forged"),
        ("Set-Cookie", "gpuaas_console=forged"),
        ("Set-Cookie", "b=2"),
        ("Location", "http://localhost:8000/lab"),
    ]
    reply = await site.send("/headers", headers=bearer(alice), params=wanted)
    assert reply.headers.get_list("set-cookie") == ["a=1; Path=/", "b=2"]
    assert reply.headers["location"] == f"{site.origin}/lab"


async def test_a_shared_port_is_open_to_anyone_until_it_is_taken_back(cloud, alice, site):
    member, port = await cloud.new_member("mel", "member"), "allocations/app/ports/8000"
    await member.refused(403, "insufficient_permissions", "PUT", port, {"public": True})
    shared = await alice.ok("PUT", port, {"public": True})
    assert await alice.items("allocations/app/ports") == [shared] and shared["public"]
    assert await site.status("/") == 200
    assert await Site(cloud, site.origin.replace("8000-", "8001-")).status("/") == 401
    async with site.socket() as client:
        await client.recv()
        await alice.ok("PUT", port, {"public": False})
        await client.wait_closed()
    assert (client.close_code, await site.status("/")) == (4401, 401)

    await alice.ok("PUT", port, {"public": True})
    await cloud.set_policy("proxy.public_ports", False)
    assert await site.status("/") == 401 and await alice.items("allocations/app/ports") == []
    await alice.refused(403, "insufficient_permissions", "PUT", port, {"public": True})


async def test_lost_access_ends_a_cookie_and_what_it_had_open(cloud, alice, site):
    member = await cloud.new_member("mel", "member")
    cookie = await site.cookie(member)
    reply = await site.send("/events", headers=cookie, stream=True)
    async with site.socket(additional_headers=cookie) as client:
        await client.recv()
        await alice.ok("DELETE", f"projects/{alice.user.default_project_id}/members/mel")
        with pytest.raises(ConnectionClosed, match="4403"):
            await client.recv()
    with pytest.raises(httpx.RemoteProtocolError):
        await reply.aread()
    assert await site.status("/", headers=cookie) == 403


async def test_a_closed_port_another_protocol_and_an_ended_allocation_are_each_named(cloud, alice, site):
    async def refusal(site, path="/"):
        reply = await site.send(path, headers=bearer(alice))
        return reply.status_code, reply.json()["code"]

    assert await refusal(Site(cloud, site.origin.replace("8000-", "8001-"))) == (502, "port_closed")
    assert await refusal(site, "/not-http") == (502, "bad_gateway")
    await alice.post("allocations/app/release")
    assert await refusal(site) == (409, "allocation_not_active")


@pytest.mark.settings(apps_url="https://*.Apps.example.org")
async def test_an_operators_domain_is_used_with_secure_cookies(cloud, node, alice):
    site = await start_app(cloud, alice, address="::1")
    assert site.origin.startswith("https://8000-") and site.origin.endswith(".apps.example.org")
    cookie = await site.cookie(alice)
    assert cookie["Cookie"].startswith("__Host-")
    told = (await site.send("/", "POST", cookie | {"Origin": site.origin})).json()["headers"]
    assert (told["origin"], told["x-forwarded-proto"]) == ("http://localhost:8000", "https")


async def test_a_reply_that_the_loss_of_the_node_cuts_short_does_not_seem_whole(node, alice, site):
    reply = await site.send("/events", headers=bearer(alice), stream=True)
    await node.disconnect()
    with pytest.raises(httpx.RemoteProtocolError):
        await reply.aread()


async def test_strangers_cannot_crowd_out_members_and_idle_connections_are_closed(
    cloud, alice, site, monkeypatch
):
    monkeypatch.setattr(front, "MAX_AT_ONCE", 1)
    await alice.ok("PUT", "allocations/app/ports/8000", {"public": True})
    reply = await site.send("/events", stream=True)
    assert await site.status("/") == 503
    assert await Site(cloud, site.origin.replace("8000-", "8001-")).status("/", headers=bearer(alice)) == 502
    await reply.aclose()
    await until(lambda: site.status("/"), 200)
    async with terminal(cloud, alice, await alice.get("allocations/app")) as screen:
        to_the_app = "grep -c ':1F40 01 ' /proc/net/tcp"
        await until(lambda: screen.run(to_the_app), "0")
