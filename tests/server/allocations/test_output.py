import asyncio
import random
import threading
import time
from types import SimpleNamespace

from gpuaas.sdk import Client
from gpuaas.server.allocations import output
from gpuaas.wire.protocol import Output
from tests.rigs.cloud import until


async def logs(api, job, **query):
    return await api.send("GET", f"allocations/{job['id']}/logs", params=query)


async def test_output_arrives_whole_and_once_across_a_restart_of_either_side(cloud, node, alice):
    job = await alice.allocate(command=["emit"])
    data = random.Random(1).randbytes(1_500_000)
    node.workload(job).write(data[:700_000])
    await logs(alice, job, timeout=30)
    await node.disconnect()
    node.workload(job).write(data[700_000:900_000])
    await node.connect()
    await cloud.restart()
    node.workload(job).write(data[900_000:])
    node.workload(job).finish()

    await alice.reaches(job, "released")
    assert (await logs(alice, job)).content == data
    assert (await logs(alice, job, offset=1_234_567)).content == data[1_234_567:]
    assert (await logs(alice, job, tail=1000)).content == data[-1000:]
    assert (await logs(alice, job, tail=10**9, offset=5)).content == data[5:]


async def test_a_follower_is_woken_by_output_and_by_the_end(node, alice):
    job = await alice.allocate(command=["emit"])
    waiting = asyncio.create_task(logs(alice, job, timeout=50))
    node.workload(job).write(b"one")
    first = await waiting
    assert (first.text, first.headers["x-log-end"], first.headers["x-log-complete"]) == ("one", "3", "false")

    waiting = asyncio.create_task(logs(alice, job, offset=3, timeout=50))
    node.workload(job).finish()
    assert ((await waiting).text, (await waiting).headers["x-log-complete"]) == ("", "true")


async def test_only_the_last_part_of_a_long_log_is_kept(cloud, node, alice, monkeypatch):
    monkeypatch.setattr(output, "LOG_LIMIT_BYTES", 300_000)
    job = await alice.allocate(command=["emit"])
    data = random.Random(2).randbytes(2_000_000)
    node.workload(job).write(data)
    node.workload(job).finish()
    await alice.reaches(job, "released")

    assert (await logs(alice, job)).content == data[-300_000:]
    assert await cloud.db.value("SELECT sum(length(data)) FROM log_chunks") < 600_000


async def test_a_node_cannot_write_to_another_nodes_workload(cloud, node, alice):
    job = await alice.allocate(command=["emit"])
    other = await (await cloud.add_node("n2")).details()
    await output.store(
        cloud.db, other["id"], Output(workload_id=node.workload(job).id, offset=0, data=b"forged")
    )
    node.workload(job).write(b"real")

    async def text():
        return (await logs(alice, job)).text

    await until(text, "real")


async def test_a_workload_whose_log_was_deleted_does_not_take_the_agent_down(node, alice):
    job = await alice.allocate(command=["emit"])
    await node.disconnect()
    node.workload(job).output.unlink()
    await node.connect()
    node.workload(job).finish(5)
    assert (await alice.reaches(job, "released"))["exit_code"] == 5


async def test_following_a_chatty_command_stays_under_a_tight_rate_limit(cloud, node, alice, monkeypatch):
    written = threading.Event()
    slow_time = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _seconds: written.wait(60))
    monkeypatch.setattr("gpuaas.sdk._allocations.time", slow_time)
    job, pauses = await alice.allocate(command=["emit"]), []
    await cloud.set_policy("rate_limit.api_requests_per_minute", 18, org_id=alice.user.personal_org_id)
    with Client(cloud.url, alice.token, pause=pauses.append) as client:
        following = asyncio.create_task(asyncio.to_thread(b"".join, client.allocations.follow(job["id"])))
        for lines in range(1, 26):
            node.workload(job).write(b"line\n")
            await until(lambda: cloud.db.value("SELECT log_end FROM attempts"), 5 * lines)
        node.workload(job).finish()
        written.set()
        assert (await following, pauses) == (b"line\n" * 25, [])
