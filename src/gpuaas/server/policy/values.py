"""The values in force. Each replica keeps them in memory, and rereads them when signalled."""

import asyncio
import json
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from gpuaas.server.kit.db import Process, Reader, Transaction
from gpuaas.server.kit.errors import Forbidden, Invalid, NotFound
from gpuaas.server.kit.ids import id_or_none
from gpuaas.server.policy.keys import KEYS, Key
from gpuaas.wire.resources import EffectivePolicy, Policy, PolicyOverride

T = TypeVar("T")
_TOPIC = "policies"
_FRESH_SECONDS = 1
"""Signals can be lost while their connection is down."""


class Level(NamedTuple):
    """Where a value is set, and by whom. Without ids, it is global."""

    org_id: str | None = None
    project_id: str | None = None
    by_tenant: bool = False

    @property
    def name(self) -> str:
        return "project" if self.project_id else "org" if self.org_id else "global"


@dataclass(frozen=True)
class Policies:
    stored: dict[str, dict[Level, Any]]

    def get(self, key: Key[T], org_id: str | None = None, project_id: str | None = None) -> T:
        return key.kind.read(
            self.resolve(key, org_id, project_id)[0] if key.name in self.stored else key.default
        )

    def resolve(self, key: Key[Any], org_id: str | None, project_id: str | None) -> tuple[Any, Level | None]:
        """Of the operator's values, the narrowest holds. A tenant's holds only where it is stricter still."""
        value, source = key.default, None
        if stored := self.stored.get(key.name):
            own = [level for level in (Level(org_id), Level(None, project_id)) if level != Level()]
            for level in (Level(), *own, *(level._replace(by_tenant=True) for level in own)):
                if level in stored and (not level.by_tenant or key.is_stricter(stored[level], value)):
                    value, source = stored[level], level
        return value, source

    def effective(self, key: Key[Any], org_id: str | None, project_id: str | None) -> EffectivePolicy:
        value, source = self.resolve(key, org_id, project_id)
        return EffectivePolicy(
            key=key.name,
            value=value,
            source=source.name if source else "default",
            set_by=("tenant" if source.by_tenant else "operator") if source else None,
            tenant_can_tighten=key.stricter is not None,
            enforced=key.enforced,
            description=key.description,
        )

    def describe(self, key: Key[Any]) -> Policy:
        stored = self.stored.get(key.name, {})
        return Policy(
            key=key.name,
            value=stored.get(Level(), key.default),
            default=key.default,
            allowed=key.kind.allowed,
            enforced=key.enforced,
            description=key.description,
            overrides=[
                PolicyOverride(**level._asdict(), value=value)
                for level, value in stored.items()
                if level != Level()
            ],
        )


class PolicyCache:
    def __init__(self, process: Process) -> None:
        self.changed = process.signals.subscribe(_TOPIC)
        self.loading = asyncio.Lock()
        self.policies: Policies | None = None
        self.fresh_until = 0.0


async def current(db: Reader) -> Policies:
    cache = db.process[PolicyCache]
    if cache.policies and not cache.changed.is_set() and time.monotonic() < cache.fresh_until:
        return cache.policies
    if cache.loading.locked():
        # Waiting could deadlock: the loader may need the very connection that this caller holds.
        return await load(db)
    async with cache.loading:
        cache.changed.clear()
        cache.policies, cache.fresh_until = None, time.monotonic() + _FRESH_SECONDS
        cache.policies = await load(db)
        return cache.policies


async def load(db: Reader) -> Policies:
    stored: dict[str, dict[Level, Any]] = {}
    for key, value, *level in await db.rows(
        "SELECT key, value, org_id, project_id, by_tenant FROM policies ORDER BY 3, 4, 5"
    ):
        stored.setdefault(key, {})[Level(*level)] = value
    return Policies(stored)


def find_key(name: str) -> Key[Any]:
    if name not in KEYS:
        raise NotFound("policy", name, "`gpuaas projects policies list` shows the keys.")
    return KEYS[name]


async def unset(tx: Transaction, key: Key[Any], level: Level) -> None:
    await _check_level(tx, key, level)
    await tx.execute(
        """DELETE FROM policies WHERE key = $1
           AND org_id IS NOT DISTINCT FROM $2 AND project_id IS NOT DISTINCT FROM $3 AND by_tenant = $4""",
        *(key.name, *level),
    )
    tx.signal(_TOPIC)


async def set_value(tx: Transaction, key: Key[Any], value: Any, level: Level) -> None:
    if not key.kind.accepts(value):
        raise Invalid(f"{key.name} must be {key.kind.allowed}.")
    await _check_level(tx, key, level)
    await tx.execute(
        """INSERT INTO policies (key, org_id, project_id, by_tenant, value) VALUES ($1, $2, $3, $4, $5)
           ON CONFLICT (key, org_id, project_id, by_tenant) DO UPDATE SET value = $5""",
        *(key.name, *level, json.dumps(value)),
    )
    tx.signal(_TOPIC)


async def tighten(tx: Transaction, key: Key[Any], value: Any, org_id: str, project_id: str | None) -> None:
    """A tenant's value, for its project or else its org."""
    await set_value(tx, key, value, Level(None if project_id else org_id, project_id, by_tenant=True))
    in_force, source = (await load(tx)).resolve(key, org_id, project_id)
    if key.is_stricter(in_force, value):
        whose = "Your org" if source and source.by_tenant else "The operator"
        raise Forbidden(
            "insufficient_permissions",
            f"{whose} has {key.name} at {json.dumps(in_force)}. You can only tighten it.",
        )


async def org_of(db: Reader, project_id: str) -> str:
    org_id: str | None = await db.value("SELECT org_id FROM projects WHERE id = $1", id_or_none(project_id))
    if not org_id:
        raise NotFound(
            "project", project_id, "`gpuaas admin orgs projects ORG` shows an org's, with their ids."
        )
    return org_id


async def require_org(db: Reader, org_id: str) -> None:
    if await db.row("SELECT FROM orgs WHERE id = $1", id_or_none(org_id)) is None:
        raise NotFound("org", org_id, "`gpuaas admin orgs list` shows the orgs.")


async def _check_level(db: Reader, key: Key[Any], level: Level) -> None:
    org_id, project_id, by_tenant = level
    if by_tenant and key.stricter is None:
        raise Forbidden("insufficient_permissions", f"Only the operator sets {key.name}. Ask an admin.")
    if org_id and project_id:
        raise Invalid("Give org_id or project_id, not both.")
    if key.global_only and (org_id or project_id):
        raise Invalid(f"{key.name} has one value for the whole install. Leave out org_id and project_id.")
    if org_id:
        await require_org(db, org_id)
    if project_id:
        await org_of(db, project_id)
