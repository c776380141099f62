"""A project's webhooks."""

import base64
import os
from dataclasses import dataclass
from datetime import timedelta

from gpuaas.server.delivery import addresses, queue
from gpuaas.server.kit import events
from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.delivery import Webhook, WebhookWithSecret
from gpuaas.wire.delivery_requests import NewWebhook, WebhookChange
from gpuaas.wire.events import PING
from gpuaas.wire.resources import Page

MAX_PER_PROJECT = 20
_OVERLAP = timedelta(hours=24)
_WEBHOOKS = """
    SELECT w.*, r.enabled, r.last_error, r.last_success_at, d.*
    FROM webhooks w JOIN receivers r ON r.id = w.id::text, LATERAL (
        SELECT count(*) - count(dead_at) AS waiting, count(dead_at) AS dead_letters
        FROM deliveries WHERE receiver_id = r.id) d
    WHERE w.project_id = $1"""


@dataclass(frozen=True)
class Endpoint:
    url: str
    secrets: list[bytes]


async def create(tx: Transaction, caller: Caller, new: NewWebhook) -> WebhookWithSecret:
    org_id, project_id = caller.org_id, caller.project_id
    webhook_id, secret = new_id(), os.urandom(32)
    sealed_url = _sealed_url(tx, webhook_id, new.url)
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas webhooks'), hashtext($1))", project_id)
    if await tx.value("SELECT count(*) FROM webhooks WHERE project_id = $1", project_id) >= MAX_PER_PROJECT:
        message = f"A project may have {MAX_PER_PROJECT} webhooks. Delete one."
        raise Conflict("quota_exceeded", message, limit=MAX_PER_PROJECT)
    tx.write(
        """INSERT INTO webhooks (id, org_id, project_id, description, event_types, sealed_url, sealed_secret,
               created_at, with_org) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)""",
        *(webhook_id, org_id, project_id, new.description, new.event_types, sealed_url),
        *(tx.process.keyring.seal(webhook_id, secret), tx.now(), bool(caller.org_role)),
    )
    tx.write("INSERT INTO receivers (id, kind) VALUES ($1, $2)", webhook_id, queue.WEBHOOK)
    return _with_secret(await get(tx, project_id, webhook_id), secret)


async def get(db: Reader, project_id: str, webhook_id: str) -> Webhook:
    row = await db.row(f"{_WEBHOOKS} AND w.id = $2", project_id, id_or_none(webhook_id))
    if not row:
        raise NotFound("webhook", webhook_id, "`gpuaas webhooks list` shows this project's, with their ids.")
    return _present(db, row)


async def list_webhooks(db: Reader, paging: PageRequest, project_id: str) -> Page[Webhook]:
    rows = await db.rows(
        f"{_WEBHOOKS} AND w.id > $2 ORDER BY w.id LIMIT $3", project_id, paging.after_id, paging.limit
    )
    return paging.page(rows, lambda row: _present(db, row))


async def lock(tx: Transaction, project_id: str, webhook_id: str) -> Webhook:
    await tx.execute(
        "SELECT FROM webhooks WHERE project_id = $1 AND id = $2 FOR UPDATE",
        project_id,
        id_or_none(webhook_id),
    )
    return await get(tx, project_id, webhook_id)


async def change(tx: Transaction, caller: Caller, webhook: Webhook, changes: WebhookChange) -> Webhook:
    sealed_url = None if changes.url is None else _sealed_url(tx, webhook.id, changes.url)
    tx.write(
        """UPDATE webhooks SET sealed_url = coalesce($2, sealed_url), description = coalesce($3, description),
               event_types = coalesce($4, event_types), with_org = coalesce($5, with_org) WHERE id = $1""",
        *(webhook.id, sealed_url, changes.description, changes.event_types),
        None if sealed_url is None else bool(caller.org_role),
    )
    tx.write(
        "UPDATE receivers SET enabled = coalesce($2, enabled) WHERE id = $1", webhook.id, changes.enabled
    )
    await queue.wake(tx, webhook.id)
    return await get(tx, webhook.project_id, webhook.id)


def rotate_secret(tx: Transaction, webhook: Webhook) -> WebhookWithSecret:
    secret = os.urandom(32)
    tx.write(
        """UPDATE webhooks SET sealed_previous_secret = sealed_secret, sealed_secret = $2, rotated_at = $3
           WHERE id = $1""",
        *(webhook.id, tx.process.keyring.seal(webhook.id, secret), tx.now()),
    )
    return _with_secret(webhook, secret)


async def ping(tx: Transaction, org_id: str, webhook: Webhook) -> None:
    if not webhook.enabled:
        raise Conflict("invalid_transition", "The webhook is disabled. Enable it first.")
    event = events.envelope(tx, PING, webhook.id, org_id=org_id, project_id=webhook.project_id)
    queue.add(tx, webhook.id, event.id, event.type, event)
    await queue.wake(tx, webhook.id)


def delete(tx: Transaction, webhook: Webhook) -> None:
    tx.write("DELETE FROM webhooks WHERE id = $1", webhook.id)
    tx.write("DELETE FROM receivers WHERE id = $1", webhook.id)


async def endpoint(db: Reader, webhook_id: str) -> Endpoint | None:
    row = await db.row("SELECT * FROM webhooks WHERE id = $1", webhook_id)
    if not row:
        return None
    sealed = [row["sealed_secret"]]
    if row["rotated_at"] and db.now() < row["rotated_at"] + _OVERLAP:
        sealed.append(row["sealed_previous_secret"])
    return Endpoint(_url(db, row), [db.process.keyring.open(webhook_id, secret) for secret in sealed])


def _sealed_url(tx: Transaction, webhook_id: str, url: str) -> bytes:
    addresses.require_plausible(url, tx.process.settings.webhook_allowed_networks)
    # The rest of the URL may be a secret.
    tx.noted["host"] = addresses.parse(url).authority
    return tx.process.keyring.seal(webhook_id, url.encode())


def _url(db: Reader, row: Row) -> str:
    return db.process.keyring.open(row["id"], row["sealed_url"]).decode()


def _with_secret(webhook: Webhook, secret: bytes) -> WebhookWithSecret:
    return WebhookWithSecret(**vars(webhook), secret=f"whsec_{base64.b64encode(secret).decode()}")


def _present(db: Reader, row: Row) -> Webhook:
    return Webhook(
        id=row["id"],
        project_id=row["project_id"],
        url=_url(db, row),
        description=row["description"],
        event_types=row["event_types"],
        enabled=row["enabled"],
        waiting=row["waiting"],
        dead_letters=row["dead_letters"],
        last_error=row["last_error"],
        last_success_at=row["last_success_at"],
        created_at=row["created_at"],
    )
