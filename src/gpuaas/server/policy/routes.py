from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Forbidden
from gpuaas.server.kit.paging import PageRequest, Paging, cursor_for
from gpuaas.server.kit.routing import Routes
from gpuaas.server.policy import values
from gpuaas.server.policy.keys import KEYS, Key
from gpuaas.server.policy.values import Level
from gpuaas.wire.requests import Id, PolicyChange, TenantPolicyChange
from gpuaas.wire.resources import EffectivePolicy, Page, Policy

T = TypeVar("T")
api = Routes("policy", Access.MANAGER)
admin = Routes("policy", Access.ADMIN)


def _page(paging: PageRequest, present: Callable[[Key[Any]], T]) -> Page[T]:
    names = sorted(name for name in KEYS if name > paging.after())
    return Page(
        items=[present(KEYS[name]) for name in names[: paging.size]],
        next_cursor=cursor_for(names[paging.size - 1]) if len(names) > paging.size else None,
    )


@api.get("policies", access=Access.VIEWER)
async def list_effective_policies(db: Reader, caller: Caller, paging: Paging) -> Page[EffectivePolicy]:
    """What holds in the current project, and where each value comes from."""
    policies = await values.load(db)
    return _page(paging, partial(policies.effective, org_id=caller.org_id, project_id=caller.project_id))


def _project_or_whole_org(caller: Caller, level: str) -> str | None:
    if level == "org" and caller.org_role not in ("admin", "owner"):
        raise Forbidden(
            "insufficient_permissions", "This needs the role admin in the org. Ask one of its admins."
        )
    return caller.project_id if level == "project" else None


@api.change("PUT", "policies/{key}", "policy.tighten")
async def tighten_policy(
    tx: Transaction, caller: Caller, key: str, body: TenantPolicyChange
) -> EffectivePolicy:
    """For the current project or its org. It cannot loosen what the operator or the org has set."""
    found = values.find_key(key)
    await values.tighten(tx, found, body.value, caller.org_id, _project_or_whole_org(caller, body.level))
    return (await values.load(tx)).effective(found, caller.org_id, caller.project_id)


@api.change("DELETE", "policies/{key}", "policy.untighten")
async def untighten_policy(
    tx: Transaction, caller: Caller, key: str, level: Literal["project", "org"] = "project"
) -> EffectivePolicy:
    found, project_id = values.find_key(key), _project_or_whole_org(caller, level)
    await values.unset(tx, found, Level(None if project_id else caller.org_id, project_id, by_tenant=True))
    return (await values.load(tx)).effective(found, caller.org_id, caller.project_id)


@admin.get("admin/policies", access=Access.OPS)
async def list_policies(db: Reader, paging: Paging) -> Page[Policy]:
    return _page(paging, (await values.load(db)).describe)


@admin.get("admin/policies/{key}", access=Access.OPS)
async def get_policy(db: Reader, key: str) -> Policy:
    return (await values.load(db)).describe(values.find_key(key))


@admin.get("admin/policies/{key}/effective", access=Access.OPS)
async def get_effective_policy(
    db: Reader, key: str, org_id: Id | None = None, project_id: Id | None = None
) -> EffectivePolicy:
    """What holds in an org or a project, and where it comes from."""
    if org_id:
        await values.require_org(db, org_id)
    org_id = await values.org_of(db, project_id) if project_id else org_id
    return (await values.load(db)).effective(values.find_key(key), org_id, project_id)


@admin.change("PUT", "admin/policies/{key}", "policy.set")
async def set_policy(tx: Transaction, key: str, body: PolicyChange) -> Policy:
    await values.set_value(tx, values.find_key(key), body.value, Level(body.org_id, body.project_id))
    return await get_policy(tx, key)


@admin.change("DELETE", "admin/policies/{key}", "policy.unset")
async def unset_policy(
    tx: Transaction, key: str, org_id: Id | None = None, project_id: Id | None = None
) -> Policy:
    """Go back to the next wider value, or to the default."""
    await values.unset(tx, values.find_key(key), Level(org_id, project_id))
    return await get_policy(tx, key)
