from typing import Annotated

from fastapi import Query

from gpuaas.server.delivery import dead_letters, webhooks
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.wire.delivery import DeadLetter, Tally, Webhook, WebhookWithSecret
from gpuaas.wire.delivery_requests import NewWebhook, WebhookChange
from gpuaas.wire.resources import Page

api = Routes("webhooks", Access.MANAGER)
admin = Routes("webhooks", Access.OPS)
_Receiver = Annotated[str | None, Query(max_length=64, description="`nats`, `mail` or a webhook's id.")]


@api.change("POST", "webhooks", "webhook.create", status=201)
async def create_webhook(tx: Transaction, caller: Caller, body: NewWebhook) -> WebhookWithSecret:
    """The secret is shown only here."""
    return await webhooks.create(tx, caller, body)


@api.get("webhooks")
async def list_webhooks(db: Reader, caller: Caller, paging: Paging) -> Page[Webhook]:
    return await webhooks.list_webhooks(db, paging, caller.project_id)


@api.get("webhooks/{id}")
async def get_webhook(db: Reader, caller: Caller, id: str) -> Webhook:
    return await webhooks.get(db, caller.project_id, id)


@api.change("PATCH", "webhooks/{id}", "webhook.update")
async def update_webhook(tx: Transaction, caller: Caller, id: str, body: WebhookChange) -> Webhook:
    """Events are not kept for a webhook while it is disabled."""
    return await webhooks.change(tx, caller, await webhooks.lock(tx, caller.project_id, id), body)


@api.change("DELETE", "webhooks/{id}", "webhook.delete", status=204)
async def delete_webhook(tx: Transaction, caller: Caller, id: str) -> None:
    """With its dead letters, and what is waiting for it."""
    webhooks.delete(tx, await webhooks.lock(tx, caller.project_id, id))


@api.change("POST", "webhooks/{id}/rotate-secret", "webhook.rotate_secret")
async def rotate_webhook_secret(tx: Transaction, caller: Caller, id: str) -> WebhookWithSecret:
    """For 24 hours, deliveries are signed with the previous secret too."""
    return webhooks.rotate_secret(tx, await webhooks.lock(tx, caller.project_id, id))


@api.change("POST", "webhooks/{id}/ping", "webhook.ping", status=202)
async def ping_webhook(tx: Transaction, caller: Caller, id: str) -> Webhook:
    """Queue a `webhooks.ping` event for this webhook alone."""
    await webhooks.ping(tx, caller.org_id, await webhooks.lock(tx, caller.project_id, id))
    return await webhooks.get(tx, caller.project_id, id)


@api.get("webhooks/{id}/dead-letters")
async def list_webhook_dead_letters(db: Reader, caller: Caller, id: str, paging: Paging) -> Page[DeadLetter]:
    """Newest first."""
    return await dead_letters.list_dead(db, paging, (await webhooks.get(db, caller.project_id, id)).id)


@api.change("POST", "webhooks/{id}/replay", "dead_letter.replay", status=202)
async def replay_webhook(tx: Transaction, caller: Caller, id: str) -> Tally:
    """Queue all of its dead letters again."""
    return await dead_letters.replay_all(tx, (await webhooks.lock(tx, caller.project_id, id)).id)


@admin.get("admin/dead-letters")
async def list_dead_letters(db: Reader, paging: Paging, receiver: _Receiver = None) -> Page[DeadLetter]:
    """Newest first."""
    return await dead_letters.list_dead(db, paging, receiver)


@admin.change("POST", "admin/dead-letters/replay", "dead_letter.replay", status=202)
async def replay_dead_letters(tx: Transaction, receiver: _Receiver = None) -> Tally:
    """Queue them all again, or those of one receiver."""
    return await dead_letters.replay_all(tx, receiver)


@admin.change("POST", "admin/dead-letters/{id}/replay", "dead_letter.replay", status=202)
async def replay_dead_letter(tx: Transaction, id: str) -> Tally:
    return await dead_letters.replay(tx, id)


@admin.change("DELETE", "admin/dead-letters/{id}", "dead_letter.discard", status=204)
async def discard_dead_letter(tx: Transaction, id: str) -> None:
    await dead_letters.discard(tx, id)
