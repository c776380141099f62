import asyncio

import pytest

from gpuaas.server.kit import events, idempotency, jobs
from gpuaas.server.kit.correlation import correlated, correlation_id
from tests.rigs.cloud import Api, until

JSON = {"Content-Type": "application/json"}


async def test_20_simultaneous_repeats_of_a_request_make_one_allocation(cloud, node, alice):
    replies = await asyncio.gather(*(alice.post("allocations", {"gpus": 1}, key="once") for _ in range(20)))
    assert all(reply == replies[0] for reply in replies)
    await alice.reaches(replies[0], "active")
    assert (len(await alice.items("allocations")), len(node.driver.started), await cloud.free_gpus()) == (
        1,
        1,
        7,
    )


async def test_a_key_belongs_to_one_principal_project_and_path_for_a_day(cloud, alice, admin):
    project = await alice.post("projects", {"name": "other"}, key="k")
    body = {"name": "ci"}
    made = [
        await alice.post("tokens", body, key="k"),
        await admin.post("tokens", body, key="k"),
        await alice.post("tokens", body, key="k", headers={"X-Project-ID": project["id"]}),
    ]
    cloud.clock.advance(hours=23)
    assert await alice.post("tokens", body, key="k") == made[0]
    cloud.clock.advance(hours=1)
    made.append(await alice.post("tokens", body, key="k"))
    assert len({token["id"] for token in made}) == 4

    await idempotency.forget_expired(cloud.db)
    assert await cloud.db.value("SELECT count(*) FROM idempotency_keys") == 1


async def test_a_repeat_gets_the_first_refusal_too(cloud, node):
    bob = await cloud.new_user("bob", credit=None)
    first = await bob.refused(402, "insufficient_balance", "POST", "allocations", {}, key="k")
    await cloud.credit(bob, "5.00")
    assert await bob.refused(402, "insufficient_balance", "POST", "allocations", {}, key="k") == first
    await bob.post("allocations", {}, key="another")


async def test_no_secret_is_stored_in_the_clear(cloud, node, admin, alice):
    await node.disconnect()
    await alice.request(queue=True, env={"HF_TOKEN": "hidden-variable"})
    await admin.post("admin/users", {"username": "bob", "password": "hidden-password"}, key="k")
    secrets = [
        "hidden-variable",
        "hidden-password",
        "PRIVATE KEY",
        (await alice.post("tokens", {"name": "ci"}, key="k"))["token"],
        (await admin.post("admin/nodes", {"name": "n2"}, key="k"))["join_token"].split(".")[0],
    ]
    tables = await cloud.db.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    stored = str([await cloud.db.rows(f"SELECT t::text FROM {name} t") for (name,) in tables]) + str(
        cloud.log
    )
    assert "bob" in stored
    assert [secret for secret in secrets if secret in stored or secret.encode().hex() in stored] == []


@pytest.mark.parametrize(
    ("content", "headers", "status", "code", "said"),
    [
        (b'{"name": ', JSON, 400, "validation_error", "not valid JSON"),
        (b'{"name": "\xff"}', JSON, 400, "validation_error", "UTF-8"),
        (b'{"name": "\\ud800"}', JSON, 400, "validation_error", "not valid JSON"),
        (
            b"name=x",
            {"Content-Type": "application/x-www-form-urlencoded"},
            400,
            "invalid_request",
            "Content-Type",
        ),
        (b"", JSON, 400, "validation_error", "is required"),
        (b"[" * 65 + b"]" * 65, JSON, 400, "validation_error", "limit of 64"),
        (b"[" * 200_000, JSON, 400, "validation_error", "limit of 64"),
        (b" " * (2**20 + 1), JSON, 413, "too_large", "1 MiB"),
        (b'{"name": "x"}', JSON | {"Idempotency-Key": "k" * 256}, 400, "validation_error", "255"),
    ],
    ids=range(9),
)
async def test_a_bad_body_is_refused_with_its_cause(alice, content, headers, status, code, said):
    refusal = await alice.refused(status, code, "POST", "tokens", content=content, headers=headers)
    assert said in refusal["message"]
    assert refusal.keys() == {"code", "message", "correlation_id", "details"}


async def test_a_correlation_id_follows_a_request_into_its_reply_audit_entry_and_event(
    cloud, node, admin, alice
):
    reply = await alice.send("POST", "allocations", {}, headers={"X-Correlation-ID": "trace-1"})
    [entry] = await admin.items("admin/audit-logs", params={"target_id": reply.json()["id"]})
    event = await cloud.db.value("SELECT correlation_id FROM events WHERE type = 'provisioning.requested'")
    assert reply.headers["x-correlation-id"] == entry["correlation_id"] == event == "trace-1"

    refusal = await alice.send("GET", "allocations/absent")
    assert refusal.json()["correlation_id"] == refusal.headers["x-correlation-id"]


@pytest.mark.unsound
async def test_a_fault_of_ours_is_a_500_that_leaks_nothing_and_commits_nothing(
    cloud, node, alice, monkeypatch
):
    async def broken(*_):
        raise RuntimeError("internal detail")

    monkeypatch.setattr("gpuaas.server.allocations.views.get", broken)
    refusal = await alice.refused(500, "internal_error", "POST", "allocations", {}, key="k")
    monkeypatch.undo()
    assert "internal detail" not in str(refusal)
    assert (await alice.items("allocations"), await cloud.free_gpus(), await cloud.faults()) == ([], 8, [])
    await alice.post("allocations", {}, key="k")


async def test_a_reader_of_events_does_not_skip_a_slow_transaction(cloud, admin):
    async def subjects():
        return [event["subject"] for event in await admin.items("admin/events") if event["type"] == "test"]

    async with cloud.db.transaction() as slow:
        await slow.execute("SELECT pg_current_xact_id()")
        events.emit(slow, "test", "slow")
        async with cloud.db.transaction() as quick:
            events.emit(quick, "test", "quick")
        assert await subjects() == []
    await until(subjects, ["slow", "quick"])


async def test_a_job_runs_only_if_its_transaction_commits(cloud):
    ran = []

    async def note(_db, resource_id):
        ran.append((resource_id, correlation_id()))

    async def enqueue_and_fail():
        async with cloud.db.transaction() as tx:
            await jobs.enqueue(tx, "note", "rolled-back")
            raise ZeroDivisionError

    worker = asyncio.create_task(jobs.work(cloud.db, [jobs.Job("note", note)], lambda: None))
    with pytest.raises(ZeroDivisionError):
        await enqueue_and_fail()
    with correlated("trace-2"):
        async with cloud.db.transaction() as tx:
            await jobs.enqueue(tx, "note", "committed")
    await until(lambda: ran, [("committed", "trace-2")])
    worker.cancel()
    await asyncio.gather(worker, return_exceptions=True)


@pytest.mark.unsound
async def test_the_server_carries_on_after_losing_every_database_connection(cloud, node, alice):
    await cloud.db.value(
        """SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
           WHERE datname = current_database() AND pid <> pg_backend_pid()"""
    )

    async def ready():
        return (await Api(cloud).send("GET", "/readyz")).is_success and (
            await alice.send("GET", "nodes")
        ).is_success

    await until(ready)
    holder = await alice.allocate(7, queue=True)
    head, next_ = await alice.request(8, queue=True), await alice.request(1, queue=True)
    await alice.release(head)
    await alice.reaches(next_, "active")
    assert (await alice.status(holder), await cloud.faults()) == ("active", [])
