"""Copies each event from the outbox to the queue of every receiver that may see it and wants it."""

from collections import defaultdict

from gpuaas.server.delivery import queue
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Database, Row, Transaction
from gpuaas.wire.events import OF_ORG_FOR_EVERYONE, matches
from gpuaas.wire.resources import Event

ANY_EVENT = "events"
"""The topic that is sent when there are new events, whoever's they are."""


def topic(org_id: str) -> str:
    """Sent when the org has new events that a reader can see."""
    return f"events:{org_id}"


async def queue_new_events(db: Database) -> None:
    await events.consume(db, "delivery", _queue)


async def _queue(tx: Transaction, batch: list[Event]) -> None:
    orgs = {event.data["org_id"] for event in batch} - {None}
    webhooks: defaultdict[str, list[Row]] = defaultdict(list)
    for row in await tx.rows(
        """SELECT w.id, w.org_id, w.project_id, w.event_types, w.with_org, w.created_at
           FROM webhooks w JOIN receivers r ON r.id = w.id::text
           WHERE w.org_id = ANY($1) AND r.enabled FOR KEY SHARE OF r""",
        list(orgs),
    ):
        webhooks[row["org_id"]].append(row)
    for event in batch:
        if tx.process.settings.nats_url:
            queue.add(tx, queue.NATS, event.id, event.type, event)
        for webhook in webhooks[event.data["org_id"]]:
            if _wants(webhook, event):
                queue.add(tx, webhook["id"], event.id, event.type, event)
    tx.signal(ANY_EVENT)
    for org_id in orgs:
        tx.signal(topic(org_id))


def _wants(webhook: Row, event: Event) -> bool:
    with_org = webhook["with_org"] or event.type.startswith(OF_ORG_FOR_EVERYONE)
    return (
        (event.data["project_id"] == webhook["project_id"] if event.data["project_id"] else with_org)
        and event.time >= webhook["created_at"]
        and matches(event.type, webhook["event_types"])
    )
