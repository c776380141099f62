from gpuaas.server.billing import funds, grants, holds, ledger, outlook, terms
from gpuaas.server.billing.budgets import Spender
from gpuaas.server.billing.routes.payers import GranteeId, OrgId, PersonalOrgId
from gpuaas.server.identity import members, tenancy
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import KeyRule, Routes
from gpuaas.wire.billing import BillingTerms, BillingWarning, Forecast, Grant, Hold
from gpuaas.wire.billing_requests import Correction, NewGrant, TermsChange
from gpuaas.wire.money import to_micros
from gpuaas.wire.requests import Credit
from gpuaas.wire.resources import Balance, LedgerEntry, Page

api = Routes("billing", Access.VIEWER)
admin = Routes("billing", Access.ADMIN)


@api.get("billing/balance")
async def get_balance(db: Reader, caller: Caller) -> Balance:
    """Of the org that pays for the current project."""
    return await funds.balance(db, caller.org_id)


@api.get("billing/forecast")
async def get_forecast(db: Reader, caller: Caller) -> Forecast:
    return await outlook.forecast(db, caller.org_id)


@api.get("billing/warnings")
async def list_warnings(db: Reader, caller: Caller) -> Page[BillingWarning]:
    """Those that hold now, for the org and for the budgets that bind the caller. There is only one page."""
    return Page(items=await outlook.warnings_for(db, Spender.of(caller)), next_cursor=None)


@api.get("billing/terms")
async def get_terms(db: Reader, caller: Caller) -> BillingTerms:
    return await terms.get(db, caller.org_id)


@api.get("billing/grants")
async def list_grants(db: Reader, caller: Caller, paging: Paging) -> Page[Grant]:
    """The org's, newest first. It needs a role in the org."""
    return await grants.list_grants(db, paging, await members.own_org(db, caller))


@api.get("billing/holds")
async def list_holds(db: Reader, caller: Caller, paging: Paging) -> Page[Hold]:
    """Newest first. The whole org's for those with a role in it, and for others the project's."""
    return await holds.list_holds(db, paging, caller.org_id, None if caller.org_role else caller.project_id)


@api.get("billing/ledger")
async def list_ledger(db: Reader, caller: Caller, paging: Paging) -> Page[LedgerEntry]:
    """Newest first. The whole org's for those with a role in it, and for others the project's."""
    return await ledger.list_entries(
        db, paging, caller.org_id, None if caller.org_role else caller.project_id
    )


@admin.change("POST", "admin/users/{id}/balance", "balance.credit", key=KeyRule.REQUIRED)
async def credit_user(tx: Transaction, org_id: PersonalOrgId, body: Credit) -> LedgerEntry:
    """Credit the user's personal org."""
    return await credit_org(tx, org_id, body)


@admin.change("POST", "admin/orgs/{id}/balance", "balance.credit", key=KeyRule.REQUIRED)
async def credit_org(tx: Transaction, org_id: OrgId, body: Credit) -> LedgerEntry:
    return await ledger.credit(tx, org_id, to_micros(body.amount), body.reason)


@admin.get("admin/orgs/{id}/balance")
async def get_org_balance(db: Reader, id: str) -> Balance:
    return await funds.balance(db, (await tenancy.get_org(db, id, None)).id)


@admin.get("admin/orgs/{id}/ledger")
async def list_org_ledger(db: Reader, id: str, paging: Paging) -> Page[LedgerEntry]:
    return await ledger.list_entries(db, paging, (await tenancy.get_org(db, id, None)).id, None)


@admin.change("POST", "admin/orgs/{id}/corrections", "balance.correct", key=KeyRule.REQUIRED)
async def correct_credit(tx: Transaction, id: str, body: Correction) -> LedgerEntry:
    """Take back some of a credit that was given by mistake, in a new entry that names it."""
    org = await tenancy.get_org(tx, id, None)
    return await ledger.correct_credit(tx, org.id, body.entry_id, to_micros(body.amount), body.reason)


@admin.change("POST", "admin/orgs/{id}/grants", "balance.grant", 201, key=KeyRule.REQUIRED)
async def create_grant(tx: Transaction, org_id: GranteeId, body: NewGrant) -> Grant:
    return await grants.give(tx, org_id, to_micros(body.amount), body.reason, body.expires_at)


@admin.get("admin/orgs/{id}/grants")
async def list_org_grants(db: Reader, id: str, paging: Paging) -> Page[Grant]:
    return await grants.list_grants(db, paging, (await tenancy.get_org(db, id, None)).id)


@admin.get("admin/orgs/{id}/terms")
async def get_org_terms(db: Reader, id: str) -> BillingTerms:
    return await terms.get(db, (await tenancy.get_org(db, id, None)).id)


@admin.change("PATCH", "admin/orgs/{id}/terms", "balance.set_terms")
async def change_terms(tx: Transaction, id: str, body: TermsChange) -> BillingTerms:
    """A discount is for what is accepted from now on."""
    org = await tenancy.get_org(tx, id, None)
    await terms.change(tx, org.id, body)
    return await terms.get(tx, org.id)
