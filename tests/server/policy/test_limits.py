import asyncio
import os
import shutil
import signal
import subprocess
from collections import Counter

import pytest
from prometheus_client import REGISTRY

from gpuaas.agent import programs
from gpuaas.sdk import Client
from tests.rigs.cloud import Api, until
from tests.rigs.components import require

RATE = "rate_limit.api_requests_per_minute"


async def statuses(*requests):
    return Counter(reply.status_code for reply in await asyncio.gather(*requests))


async def test_past_the_limit_is_429_with_retry_after_for_that_principal_alone(cloud, alice):
    bob = await cloud.new_user("bob")
    await cloud.set_policy(RATE, 5, org_id=alice.user.personal_org_id)
    assert await statuses(*(alice.send("GET", "skus") for _ in range(8))) == {200: 5, 429: 3}
    reply = await alice.send("POST", "tokens", {"name": "x"})
    assert (reply.json()["code"], 1 <= int(reply.headers["retry-after"]) <= 60) == ("rate_limited", True)
    await bob.get("skus")


async def test_money_has_a_lane_of_its_own(cloud, admin):
    await cloud.set_policy("rate_limit.financial_requests_per_minute", 2)
    body = {"amount": "1.00", "reason": "test"}
    credits = (admin.send("POST", "admin/users/alice/balance", body, key=str(n)) for n in range(4))
    assert await statuses(*credits) == {200: 2, 429: 2}
    await admin.post("tokens", {"name": "still works"})


async def test_guessing_a_password_is_slowed_however_the_name_is_spelt(cloud, admin):
    await cloud.set_policy("rate_limit.password_attempts_per_minute", 3)
    await admin.post("admin/users/alice/password", {"password": "long enough"})

    def attempt(name, password):
        return Api(cloud).send("POST", "auth/personal/login", {"username": name, "password": password})

    for _ in range(4):
        assert (await attempt("alice", "long enough")).status_code == 200
    guesses = (attempt(name, "guess") for name in ("alice", "Alice", " ALICE", "aLice ", "alicE"))
    assert await statuses(*guesses) == {401: 3, 429: 2}
    assert (await attempt("someone-else", "guess")).status_code == 401


async def test_sign_in_requests_are_counted_by_the_address_that_a_trusted_proxy_gives(cloud):
    await cloud.set_policy("rate_limit.sign_in_requests_per_minute", 1)

    def from_(address, at=cloud):
        return Api(at).send("GET", "auth/methods", headers={"X-Forwarded-For": address})

    assert await statuses(from_("192.0.2.1"), from_("192.0.2.1"), from_("192.0.2.2")) == {200: 2, 429: 1}
    wary = await cloud.replica(trusted_proxies="")
    assert await statuses(from_("192.0.2.1", wary), from_("192.0.2.2", wary)) == {200: 1, 429: 1}


async def test_the_sdk_waits_as_long_as_it_is_told_and_sends_again(cloud, alice):
    loop, pauses = asyncio.get_running_loop(), []
    await cloud.set_policy(RATE, 1, org_id=alice.user.personal_org_id)

    def pause(seconds):
        pauses.append(seconds)
        lifting = cloud.set_policy(RATE, 100, org_id=alice.user.personal_org_id)
        asyncio.run_coroutine_threadsafe(lifting, loop).result()

    with Client(cloud.url, alice.token, pause=pause) as client:
        for name in ("first", "second"):
            await asyncio.to_thread(client.tokens.create, name)
    assert len(pauses) == 1 and 30 < pauses[0] <= 60
    assert len(await alice.items("tokens")) == 3


@pytest.fixture
async def valkey(tmp_path):
    program = shutil.which("valkey-server")
    require(program or os.environ.get("CI"), "valkey-server is not installed; with CI=1 it is fetched")
    program = program or await programs.fetch("valkey-server") / "valkey-server"
    socket = tmp_path / "v"
    with subprocess.Popen(
        [program, "--port", "0", "--unixsocket", socket, "--save", ""], cwd=tmp_path
    ) as server:
        try:
            await until(socket.exists)
            server.url = f"valkey+unix://{socket}"
            yield server
        finally:
            server.kill()


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["hangs", "dies"])
async def test_replicas_share_a_limit_in_valkey_and_pass_and_count_requests_without_it(
    cloud, alice, valkey, fault
):
    replicas = [alice.at(await cloud.replica(valkey_url=valkey.url)) for _ in range(2)]
    await cloud.set_policy(RATE, 5, org_id=alice.user.personal_org_id)
    assert [(await replicas[n % 2].send("GET", "skus")).status_code for n in range(7)] == [200] * 5 + [
        429
    ] * 2

    before = REGISTRY.get_sample_value("gpuaas_rate_limit_bypassed_total")
    valkey.send_signal(fault)
    for _ in range(3):
        await replicas[0].get("skus")
    assert REGISTRY.get_sample_value("gpuaas_rate_limit_bypassed_total") == before + 3

    async def status():
        return (await replicas[0].send("GET", "skus")).status_code

    if fault == signal.SIGSTOP:
        valkey.send_signal(signal.SIGCONT)
        await until(status, 429)


async def test_requests_for_routes_that_do_not_exist_are_counted_too(cloud, alice):
    await cloud.set_policy(RATE, 2, org_id=alice.user.personal_org_id)
    assert await statuses(*(alice.send("GET", "no-such-route") for _ in range(3))) == {404: 2, 429: 1}
