from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging, cursor_for
from gpuaas.server.kit.routing import Access, Routes
from gpuaas.server.policy import values
from gpuaas.server.policy.keys import KEYS
from gpuaas.wire.requests import Id, PolicyChange
from gpuaas.wire.resources import Page, Policy

admin = Routes("policy", Access.ADMIN)


@admin.get("admin/policies")
async def list_policies(db: Reader, paging: Paging) -> Page[Policy]:
    policies = await values.load(db)
    names = sorted(name for name in KEYS if name > paging.after())
    return Page(
        items=[policies.describe(KEYS[name]) for name in names[: paging.size]],
        next_cursor=cursor_for(names[paging.size - 1]) if len(names) > paging.size else None,
    )


@admin.get("admin/policies/{key}")
async def get_policy(db: Reader, key: str) -> Policy:
    return (await values.load(db)).describe(values.find_key(key))


@admin.change("PUT", "admin/policies/{key}", "policy.set")
async def set_policy(tx: Transaction, key: str, body: PolicyChange) -> Policy:
    await values.set_value(tx, values.find_key(key), body.value, body.org_id, body.project_id)
    return await get_policy(tx, key)


@admin.change("DELETE", "admin/policies/{key}", "policy.unset")
async def unset_policy(
    tx: Transaction, key: str, org_id: Id | None = None, project_id: Id | None = None
) -> Policy:
    """Go back to the next wider value, or to the default."""
    await values.unset(tx, values.find_key(key), org_id, project_id)
    return await get_policy(tx, key)
