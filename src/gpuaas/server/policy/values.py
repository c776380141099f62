"""The values in force. Each replica keeps them in memory, and rereads them when signalled."""

import asyncio
import json
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuaas.server.kit.db import Process, Reader, Transaction
from gpuaas.server.kit.errors import Invalid, NotFound
from gpuaas.server.kit.ids import id_or_none
from gpuaas.server.policy.keys import KEYS, Key
from gpuaas.wire.resources import Policy, PolicyOverride

T = TypeVar("T")
_TOPIC = "policies"


@dataclass(frozen=True)
class Policies:
    stored: dict[tuple[str, str | None, str | None], Any]

    def get(self, key: Key[T], org_id: str | None = None, project_id: str | None = None) -> T:
        """A project's value overrides its org's, which overrides the global one."""
        scopes = [(None, project_id)] if project_id else []
        for org, project in (*scopes, (org_id, None), (None, None)):
            if (key.name, org, project) in self.stored:
                return key.kind.read(self.stored[key.name, org, project])
        return key.kind.read(key.default)

    def describe(self, key: Key[Any]) -> Policy:
        return Policy(
            key=key.name,
            value=self.stored.get((key.name, None, None), key.default),
            default=key.default,
            allowed=key.kind.allowed,
            enforced=key.enforced,
            description=key.description,
            overrides=[
                PolicyOverride(org_id=org_id, project_id=project_id, value=value)
                for (name, org_id, project_id), value in self.stored.items()
                if name == key.name and (org_id or project_id)
            ],
        )


class PolicyCache:
    def __init__(self, process: Process) -> None:
        self.changed = process.signals.subscribe(_TOPIC)
        self.loading = asyncio.Lock()
        self.policies: Policies | None = None


async def current(db: Reader) -> Policies:
    cache = db.process[PolicyCache]
    if cache.policies and not cache.changed.is_set():
        return cache.policies
    if cache.loading.locked():
        # Waiting could deadlock: the loader may need the very connection that this caller holds.
        return await load(db)
    async with cache.loading:
        cache.changed.clear()
        cache.policies = None
        cache.policies = await load(db)
        return cache.policies


async def load(db: Reader) -> Policies:
    rows = await db.rows("SELECT key, org_id, project_id, value FROM policies ORDER BY org_id, project_id")
    return Policies({(key, org_id, project_id): value for key, org_id, project_id, value in rows})


def find_key(name: str) -> Key[Any]:
    if name not in KEYS:
        raise NotFound("policy", name, "`gpuaas admin policies list` shows the keys.")
    return KEYS[name]


async def unset(tx: Transaction, key: Key[Any], org_id: str | None, project_id: str | None) -> None:
    await _check_scope(tx, key, org_id, project_id)
    await tx.execute(
        """DELETE FROM policies
           WHERE key = $1 AND org_id IS NOT DISTINCT FROM $2 AND project_id IS NOT DISTINCT FROM $3""",
        *(key.name, org_id, project_id),
    )
    tx.signal(_TOPIC)


async def set_value(
    tx: Transaction, key: Key[Any], value: Any, org_id: str | None, project_id: str | None
) -> None:
    if not key.kind.accepts(value):
        raise Invalid(f"{key.name} must be {key.kind.allowed}.")
    await _check_scope(tx, key, org_id, project_id)
    await tx.execute(
        """INSERT INTO policies (key, org_id, project_id, value) VALUES ($1, $2, $3, $4)
           ON CONFLICT (key, org_id, project_id) DO UPDATE SET value = $4""",
        *(key.name, org_id, project_id, json.dumps(value)),
    )
    tx.signal(_TOPIC)


async def _check_scope(db: Reader, key: Key[Any], org_id: str | None, project_id: str | None) -> None:
    if org_id and project_id:
        raise Invalid("Give org_id or project_id, not both.")
    if key.global_only and (org_id or project_id):
        raise Invalid(f"{key.name} has one value for the whole install. Leave out org_id and project_id.")
    if org_id and await db.row("SELECT FROM orgs WHERE id = $1", id_or_none(org_id)) is None:
        raise NotFound("org", org_id, "`gpuaas admin orgs list` shows the orgs.")
    if project_id and await db.row("SELECT FROM projects WHERE id = $1", id_or_none(project_id)) is None:
        raise NotFound("project", project_id, "Give the project's id.")
