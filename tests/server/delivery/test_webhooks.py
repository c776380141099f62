import asyncio
import itertools

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from gpuaas.server.delivery import courier, fan_out, metrics, queue, to_webhook, webhooks
from gpuaas.server.kit import events, resealing, sealing
from tests.rigs.cloud import until
from tests.rigs.receivers import emit, failed, later, listening, outbox_read, queued, second_worker

pytestmark = pytest.mark.settings(webhook_allowed_networks="127.0.0.1")


def names(listener):
    return [event["data"]["name"] for event in listener.taken]


async def bury(cloud, alice, listener, hook, count):
    """Dead letters, from an outage of over an hour."""
    listener.status = 503
    await emit(cloud, alice, count)
    await failed(cloud, hook["id"], 1)
    later(cloud, minutes=61)
    return await until(lambda: alice.items(f"webhooks/{hook['id']}/dead-letters"))


async def test_a_job_is_posted_as_signed_cloud_events(cloud, node, alice, listener, hook):
    job = await alice.post("allocations", {"gpus": 1}, headers={"X-Correlation-ID": "mine"})
    await until(lambda: len(listener.posts), 2)
    requested, active = (Webhook(hook["secret"]).verify(post.body, post.headers) for post in listener.posts)
    assert (requested["type"], active["type"]) == ("provisioning.requested", "provisioning.active")
    assert (requested["specversion"], requested["subject"], requested["correlationid"]) == (
        "1.0",
        job["id"],
        "mine",
    )
    assert listener.posts[0].headers["webhook-id"] == requested["id"]
    assert listener.posts[0].headers["content-type"] == "application/cloudevents+json"


async def test_a_webhook_hears_only_of_its_project_and_its_org(cloud, node, alice, listener):
    bob = await cloud.new_user("bob")
    other = await alice.post("projects", {"name": "other"})
    await outbox_read(cloud)
    await alice.post("webhooks", {"url": listener.url})
    await bob.allocate()
    await cloud.credit(bob, "1.00")
    await alice.post("allocations", {"gpus": 1}, headers={"X-Project-ID": other["id"]})
    await cloud.admin.post("admin/nodes/n1/drain")
    await cloud.credit(alice, "2.00")
    await outbox_read(cloud)
    await until(lambda: queued(cloud), 0)
    assert [(event["type"], event["data"]["amount"]) for event in listener.taken] == [
        ("payments.balance_credited", "2.00")
    ]


async def test_other_tenants_bad_bodies_and_one_webhook_too_many_are_refused(cloud, alice, listener, hook):
    bob = await cloud.new_user("bob")
    for target, who in ((hook["id"], bob), ("not-an-id", alice)):
        for name in (
            "GET ",
            "PATCH ",
            "DELETE ",
            "POST /ping",
            "POST /rotate-secret",
            "POST /replay",
            "GET /dead-letters",
        ):
            method, tail = name.split(" ")
            body = {} if method == "PATCH" else None
            await who.refused(404, "webhook_not_found", method, f"webhooks/{target}{tail}", body)
    assert await bob.items("webhooks") == []

    for body in (
        {"url": "x"},
        {"event_types": []},
        {"event_types": ["nodes.*"]},
        {"event_types": ["[a-z]*"]},
        {"x": 1},
    ):
        await alice.refused(400, "validation_error", "POST", "webhooks", {"url": listener.url, **body})
    tries = (
        alice.send("POST", "webhooks", {"url": listener.url}) for _ in range(webhooks.MAX_PER_PROJECT + 1)
    )
    assert sorted(reply.status_code for reply in await asyncio.gather(*tries)) == [201] * 19 + [409] * 2


async def test_the_secret_is_shown_once_and_stored_nowhere_in_the_clear(cloud, alice, listener):
    await outbox_read(cloud)
    hook = await alice.post("webhooks", {"url": f"{listener.url}/hush"}, key="k")
    assert await alice.items("webhooks") == [
        {name: value for name, value in hook.items() if name != "secret"}
    ]
    stored = repr(await cloud.db.rows("SELECT a::text FROM audit_log a")) + repr(cloud.log)
    stored += repr([dict(row) for row in await cloud.db.rows("SELECT * FROM webhooks")])
    assert "hush" not in stored and hook["secret"] not in stored


async def test_a_webhook_works_after_the_sealing_key_is_replaced(cloud, alice, listener, hook):
    new_key = sealing.generate_key("k2")
    both = await cloud.replica(secret_key=f"{new_key},{cloud.settings.secret_key}")
    await resealing.reseal(both.db)
    cloud.db.process.keyring = sealing.Keyring(new_key)
    await alice.post(f"webhooks/{hook['id']}/ping")
    [post] = await until(lambda: listener.posts)
    assert Webhook(hook["secret"]).verify(post.body, post.headers)["subject"] == hook["id"]


async def test_both_secrets_sign_for_a_day_after_a_rotation(cloud, alice, listener, hook):
    new = await alice.post(f"webhooks/{hook['id']}/rotate-secret")
    for count in (1, 2):
        await alice.post(f"webhooks/{hook['id']}/ping")
        await until(lambda: len(listener.posts), count)
        later(cloud, hours=24)
    during, after = listener.posts
    for secret, post in ((hook, during), (new, during), (new, after)):
        assert Webhook(secret["secret"]).verify(post.body, post.headers)["type"] == "webhooks.ping"
    with pytest.raises(WebhookVerificationError):
        Webhook(hook["secret"]).verify(after.body, after.headers)


async def test_retries_back_off_and_end_in_a_dead_letter(cloud, admin, alice, listener, hook):
    listener.status = 500
    await emit(cloud, alice)
    waits = []
    for attempts in range(1, queue.MAX_ATTEMPTS):
        await failed(cloud, hook["id"], attempts)
        assert await queue.next_batch(cloud.db, hook["id"], 1) == []
        waits.append(
            (await cloud.db.value("SELECT due_at FROM deliveries") - cloud.clock.now()).total_seconds()
        )
        later(cloud, seconds=waits[-1] + 0.5 + min(2**attempts, 60))
    assert all(after > 2 * before for before, after in itertools.pairwise(waits))

    [letter] = await until(lambda: admin.items("admin/dead-letters"))
    assert (letter["receiver"], letter["attempts"], letter["last_error"]) == (
        hook["id"],
        8,
        "It answered 500.",
    )
    assert [post.headers["webhook-id"] for post in listener.posts] == [letter["message_id"]] * 8
    await metrics.measure_queues(cloud.db)
    assert 'gpuaas_dead_letters{receiver="webhook"} 1.0' in (await admin.send("GET", "/metrics")).text
    await outbox_read(cloud)
    assert (await alice.items("notifications"))[0]["type"] == "webhook.failing"


async def test_a_backlog_does_not_hammer_a_dead_receiver_and_arrives_when_it_is_back(
    cloud, alice, listener, hook
):
    assert len(await bury(cloud, alice, listener, hook, 50)) == 50
    assert len(listener.posts) == 2
    later(cloud, minutes=5)
    await failed(cloud, hook["id"], 3)

    listener.status = 204
    later(cloud, minutes=5)
    await until(lambda: queued(cloud), 0)
    assert sorted(map(int, names(listener))) == list(range(50))
    assert (await alice.get(f"webhooks/{hook['id']}"))["last_error"] is None


async def test_one_success_brings_the_dead_letters_after_it_and_the_others_expire(
    cloud, alice, listener, hook
):
    await bury(cloud, alice, listener, hook, 3)
    listener.status = 204
    later(cloud, seconds=10)
    await emit(cloud, alice)
    await until(lambda: len(listener.taken), 4)

    await until(lambda: queued(cloud), 0)
    await bury(cloud, alice, listener, hook, 1)
    for days, left in ((29, 1), (2, 0)):
        cloud.clock.advance(days=days)
        await queue.forget_old_deliveries(cloud.db)
        assert await queued(cloud) == left


async def test_dead_letters_are_replayed_singly_or_together_or_discarded(cloud, admin, alice, listener, hook):
    first, second, *_ = await bury(cloud, alice, listener, hook, 4)
    await admin.ok("DELETE", f"admin/dead-letters/{first['id']}")
    for gone in (first["id"], "nonsense"):
        await admin.refused(404, "dead_letter_not_found", "POST", f"admin/dead-letters/{gone}/replay")
    assert (await admin.post("admin/dead-letters/replay?receiver=mail"))["count"] == 0
    assert await admin.items("admin/dead-letters?receiver=nats") == []

    listener.status = lambda event: 204 if event["id"] == second["message_id"] else 410
    await admin.post(f"admin/dead-letters/{second['id']}/replay")
    await until(lambda: cloud.db.value("SELECT enabled FROM receivers WHERE id = $1", hook["id"]), False)
    assert [event["id"] for event in listener.taken] == [second["message_id"]]

    listener.status = 204
    await alice.refused(409, "invalid_transition", "POST", f"webhooks/{hook['id']}/replay")
    await alice.ok("PATCH", f"webhooks/{hook['id']}", {"enabled": True})
    assert (await alice.post(f"webhooks/{hook['id']}/replay"))["count"] == 2
    await until(lambda: queued(cloud), 0)
    assert len(listener.taken) == 3 and first["message_id"] not in [event["id"] for event in listener.taken]


async def test_an_event_that_is_refused_holds_up_no_other(cloud, alice, listener, hook):
    listener.status = lambda event: 422 if event["data"]["name"] == "0" else 204
    await emit(cloud, alice, 30)
    await until(lambda: names(listener), [str(number) for number in range(1, 30)])


async def test_a_receiver_that_hangs_holds_up_no_other(cloud, alice, listener, hook, monkeypatch):
    monkeypatch.setattr(to_webhook, "TIMEOUT_SECONDS", 3600)
    async with listening() as hanging:
        hanging.status = None
        for _ in range(15):
            await alice.post("webhooks", {"url": hanging.url})
        await emit(cloud, alice)
        await until(lambda: len(hanging.posts), 15)
        await emit(cloud, alice, 100)
        await until(lambda: len(listener.taken), 101)
        assert len(hanging.posts) == 15
        open_transactions = """SELECT count(*) FROM pg_stat_activity
                               WHERE datname = current_database() AND state = 'idle in transaction'"""
        await until(lambda: cloud.db.value(open_transactions), 0)


async def test_a_receiver_that_never_answers_is_a_failure(cloud, alice, listener, hook, monkeypatch):
    monkeypatch.setattr(to_webhook, "TIMEOUT_SECONDS", 0.5)
    listener.status = None
    await emit(cloud, alice)
    await failed(cloud, hook["id"], 1)
    assert (await alice.get(f"webhooks/{hook['id']}"))["last_error"] == "It did not answer in time."


async def test_retry_after_is_honoured(cloud, alice, listener, hook):
    listener.status, listener.headers = 429, {"Retry-After": "600"}
    await emit(cloud, alice, 2)
    await failed(cloud, hook["id"], 1)
    listener.status = 204
    later(cloud, seconds=599)
    assert await queue.next_batch(cloud.db, hook["id"], 1) == []
    later(cloud, seconds=1)
    await until(lambda: len(listener.taken), 2)


async def test_410_disables_it_and_deleting_it_drops_its_queue(cloud, alice, listener, hook):
    listener.status = 410
    await emit(cloud, alice, 2)
    await failed(cloud, hook["id"], 1)
    await emit(cloud, alice)
    await outbox_read(cloud)
    now = await alice.get(f"webhooks/{hook['id']}")
    assert (now["enabled"], now["waiting"], now["dead_letters"]) == (False, 1, 1)
    await alice.refused(409, "invalid_transition", "POST", f"webhooks/{hook['id']}/ping")
    await alice.ok("DELETE", f"webhooks/{hook['id']}")
    assert await queued(cloud) == 0


async def test_two_workers_deliver_each_event_once_and_in_order(cloud, alice, listener, hook):
    async with second_worker(cloud):
        await emit(cloud, alice, 200)
        await outbox_read(cloud)
        await until(lambda: queued(cloud), 0)
    assert names(listener) == [str(number) for number in range(200)]


async def test_an_event_of_a_slow_transaction_is_not_skipped_and_one_rolled_back_is_not_sent(
    cloud, alice, listener, hook
):
    place = {"org_id": alice.user.personal_org_id, "project_id": alice.user.default_project_id}
    with pytest.raises(ZeroDivisionError):  # noqa: PT012
        async with cloud.db.transaction() as tx:
            events.emit(tx, "provisioning.requested", "test", **place, name="undone")
            raise ZeroDivisionError
    async with cloud.db.transaction() as slow:
        await slow.value("SELECT pg_current_xact_id()")
        events.emit(slow, "provisioning.requested", "test", **place, name="slow")
        await emit(cloud, alice)
        await fan_out.queue_new_events(cloud.db)
    await until(lambda: names(listener), ["slow", "0"])


async def test_events_still_flow_after_a_restore_into_a_younger_cluster(cloud, alice, listener, hook):
    await emit(cloud, alice)
    await outbox_read(cloud)
    await until(lambda: queued(cloud), 0)
    async with cloud.db.transaction() as tx:
        for table in ("event_readers", "events"):
            await tx.execute(
                f"UPDATE {table} SET transaction_id = (transaction_id::text::bigint + 1e9)::text::xid8"
            )
    await cloud.restart()
    await emit(cloud, alice, 2)
    await until(lambda: names(listener), ["0", "0", "1"])


async def test_without_a_role_in_the_org_one_hears_nothing_of_its_credit(cloud, alice, listener):
    petra = await cloud.new_member("petra", "admin")
    await outbox_read(cloud)
    await petra.post("webhooks", {"url": listener.url})
    await cloud.credit(alice, "2.00")
    await emit(cloud, alice)
    await until(lambda: listener.taken)
    await until(lambda: queued(cloud), 0)
    assert [event["type"] for event in listener.taken] == ["provisioning.requested"]
    for who, hears in ((petra, False), (alice, True)):
        assert (
            "balance_credited" in (await who.send("GET", "events/stream?after=0&timeout=0")).text
        ) == hears
    [created] = await alice.items("audit-logs?action=webhook.create")
    assert created["details"]["host"] == f"127.0.0.1:{listener.port}"


async def test_a_disabled_webhooks_dead_letters_stay_where_they_are(cloud, admin, alice, listener, hook):
    [letter] = await bury(cloud, alice, listener, hook, 1)
    await alice.ok("PATCH", f"webhooks/{hook['id']}", {"enabled": False})
    await alice.refused(409, "invalid_transition", "POST", f"webhooks/{hook['id']}/replay")
    await admin.refused(409, "invalid_transition", "POST", f"admin/dead-letters/{letter['id']}/replay")
    await admin.refused(404, "receiver_not_found", "POST", "admin/dead-letters/replay?receiver=typo")
    assert (await admin.post("admin/dead-letters/replay"))["count"] == 0
    assert len(await admin.items("admin/dead-letters")) == 1


async def test_one_orgs_hanging_webhooks_leave_room_for_another_org(cloud, alice, listener, monkeypatch):
    monkeypatch.setattr(courier, "_AT_ONCE", 3)
    monkeypatch.setattr(courier, "_AT_ONCE_PER_ORG", 2)
    monkeypatch.setattr(to_webhook, "TIMEOUT_SECONDS", 3600)
    bob = await cloud.new_user("bob")
    async with listening() as hanging:
        hanging.status = None
        for _ in range(4):
            await alice.post("webhooks", {"url": hanging.url, "event_types": ["provisioning.*"]})
        await emit(cloud, alice)
        await until(lambda: len(hanging.posts) >= 2)
        await bob.post(f"webhooks/{(await bob.post('webhooks', {'url': listener.url}))['id']}/ping")
        await until(lambda: listener.taken)
        assert len(hanging.posts) == 2


async def test_webhooks_with_backlogs_take_turns(cloud, alice, listener, monkeypatch):
    monkeypatch.setattr(courier, "_AT_ONCE", 2)
    monkeypatch.setattr(courier, "_AT_ONCE_PER_ORG", 1)
    monkeypatch.setattr(queue, "TURN_SECONDS", 0)

    def taking_a_second(_event):
        cloud.clock.advance(seconds=1)
        return 204

    listener.status = taking_a_second
    for name in "ab":
        await alice.post("webhooks", {"url": f"{listener.url}/{name}", "event_types": ["provisioning.*"]})
    await emit(cloud, alice, 3)
    await until(lambda: len(listener.taken), 6)
    assert "".join(post.path[-1] for post in listener.posts) in ("ababab", "bababa")
