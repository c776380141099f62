from fastapi import Response

from gpuaas.server.billing import funds, ledger, usage
from gpuaas.server.identity import tenancy, users
from gpuaas.server.kit import exports
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import NotFound
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import KeyRule, Routes
from gpuaas.wire.money import to_micros
from gpuaas.wire.requests import Credit, Moment
from gpuaas.wire.resources import Balance, LedgerEntry, Page, Usage

api = Routes("billing", Access.VIEWER)
admin = Routes("billing", Access.ADMIN)


@api.get("billing/balance")
async def get_balance(db: Reader, caller: Caller) -> Balance:
    """Of the org that pays for the current project."""
    return await funds.balance(db, caller.org_id)


@api.get("billing/usage")
async def list_usage(
    db: Reader, caller: Caller, paging: Paging, since: Moment | None = None, until: Moment | None = None
) -> Page[Usage]:
    """The current project's meters, newest first. `since` and `until` select by their start."""
    return await usage.list_usage(db, paging, caller.project_id, since, until)


@api.get("billing/usage/csv", "text/csv")
async def export_usage(
    db: Reader, caller: Caller, since: Moment | None = None, until: Moment | None = None
) -> Response:
    return exports.as_csv(Usage, lambda paging: usage.list_usage(db, paging, caller.project_id, since, until))


@api.get("billing/ledger")
async def list_ledger(db: Reader, caller: Caller, paging: Paging) -> Page[LedgerEntry]:
    """Newest first. The whole org's for those with a role in it, and for others the project's."""
    return await ledger.list_entries(
        db, paging, caller.org_id, None if caller.org_role else caller.project_id
    )


@admin.change("POST", "admin/users/{id}/balance", "balance.credit", key=KeyRule.REQUIRED)
async def credit_user(tx: Transaction, id: str, body: Credit) -> LedgerEntry:
    """Credit the user's personal org."""
    user = await users.find(tx, id)
    if not user.personal_org_id:
        raise NotFound("org", None, f"{user.username} has no personal one. Use `gpuaas admin orgs credit`.")
    return await credit_org(tx, user.personal_org_id, body)


@admin.change("POST", "admin/orgs/{id}/balance", "balance.credit", key=KeyRule.REQUIRED)
async def credit_org(tx: Transaction, id: str, body: Credit) -> LedgerEntry:
    org = await tenancy.get_org(tx, id, None)
    return await ledger.credit(tx, org.id, to_micros(body.amount), body.reason)


@admin.get("admin/orgs/{id}/balance")
async def get_org_balance(db: Reader, id: str) -> Balance:
    return await funds.balance(db, (await tenancy.get_org(db, id, None)).id)
