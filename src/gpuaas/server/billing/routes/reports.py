from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import Query, Response

from gpuaas.server.billing import focus, reports, revenue, statement_page, statements, usage
from gpuaas.server.identity import members, tenancy
from gpuaas.server.kit import exports
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.wire.billing import Revenue, Statement, UsageGroup
from gpuaas.wire.requests import Moment
from gpuaas.wire.resources import Page, Usage

api = Routes("billing", Access.VIEWER)
admin = Routes("billing", Access.ADMIN)
When = Moment | None
GroupBy = Annotated[
    str,
    Query(
        max_length=500,
        description="Of org, project, user, sku, app, type, day, month and label:KEY, with commas",
    ),
]


async def _any_org(db: Reader, org: str) -> str:
    return (await tenancy.get_org(db, org, None)).id


async def _own(db: Reader, caller: Caller, whole_org: bool, since: When, until: When) -> reports.Selection:
    if whole_org:
        return reports.select(db, await members.own_org(db, caller), None, since, until)
    return reports.select(db, caller.org_id, caller.project_id, since, until)


async def _any(db: Reader, org: str | None, since: When, until: When) -> reports.Selection:
    return reports.select(db, await _any_org(db, org) if org else None, None, since, until)


def _groups_as_csv(db: Reader, selection: reports.Selection, group_by: str) -> Response:
    names = reports.dimensions(group_by)

    async def batches() -> AsyncIterator[list[Any]]:
        yield [vars(each) | each.group for each in await reports.groups(db, selection, names)]

    return exports.rows_as_csv([*names, "hours", "cost", "currency"], batches())


@api.get("billing/usage")
async def list_usage(
    db: Reader, caller: Caller, paging: Paging, since: When = None, until: When = None
) -> Page[Usage]:
    """The current project's meters, newest first. `since` and `until` select by their start."""
    return await usage.list_usage(db, paging, caller.project_id, since, until)


@api.get("billing/usage/csv", "text/csv")
async def export_usage(db: Reader, caller: Caller, since: When = None, until: When = None) -> Response:
    return exports.as_csv(Usage, lambda paging: usage.list_usage(db, paging, caller.project_id, since, until))


@api.get("billing/report")
async def report_usage(
    db: Reader,
    caller: Caller,
    paging: Paging,
    group_by: GroupBy = "day",
    whole_org: bool = False,
    since: When = None,
    until: When = None,
) -> Page[UsageGroup]:
    """What was used between two times, by default this month. `whole_org` needs a role in the org."""
    return await reports.page_of_groups(db, paging, await _own(db, caller, whole_org, since, until), group_by)


@api.get("billing/report/csv", "text/csv")
async def export_report(
    db: Reader,
    caller: Caller,
    group_by: GroupBy = "day",
    whole_org: bool = False,
    since: When = None,
    until: When = None,
) -> Response:
    return _groups_as_csv(db, await _own(db, caller, whole_org, since, until), group_by)


@api.get("billing/usage/focus", "text/csv")
async def export_focus(
    db: Reader, caller: Caller, whole_org: bool = False, since: When = None, until: When = None
) -> Response:
    """In the columns of FOCUS 1.2, by default for this month."""
    return exports.rows_as_csv(focus.COLUMNS, focus.rows(db, await _own(db, caller, whole_org, since, until)))


@api.get("billing/statements")
async def list_statements(db: Reader, caller: Caller, paging: Paging) -> Page[Statement]:
    """The org's closed months, newest first. It needs a role in the org."""
    return await statements.list_statements(db, paging, await members.own_org(db, caller))


@api.get("billing/statements/{month}")
async def get_statement(db: Reader, caller: Caller, month: str) -> Statement:
    """By its month, as in 2027-01, or by its id."""
    return await statements.get(db, await members.own_org(db, caller), month)


@api.get("billing/statements/{month}/html", "text/html")
async def print_statement(db: Reader, caller: Caller, month: str) -> Response:
    return statement_page.render(await get_statement(db, caller, month))


@admin.get("admin/billing/report")
async def report_any_usage(
    db: Reader,
    paging: Paging,
    group_by: GroupBy = "org",
    org: str | None = None,
    since: When = None,
    until: When = None,
) -> Page[UsageGroup]:
    return await reports.page_of_groups(db, paging, await _any(db, org, since, until), group_by)


@admin.get("admin/billing/report/csv", "text/csv")
async def export_any_report(
    db: Reader, group_by: GroupBy = "org", org: str | None = None, since: When = None, until: When = None
) -> Response:
    return _groups_as_csv(db, await _any(db, org, since, until), group_by)


@admin.get("admin/billing/usage/focus", "text/csv")
async def export_any_focus(
    db: Reader, org: str | None = None, since: When = None, until: When = None
) -> Response:
    return exports.rows_as_csv(focus.COLUMNS, focus.rows(db, await _any(db, org, since, until)))


@admin.get("admin/billing/revenue")
async def list_revenue(db: Reader, paging: Paging) -> Page[Revenue]:
    """By month, newest first. Running work is in it up to the last midnight."""
    return await revenue.by_month(db, paging)


@admin.get("admin/orgs/{id}/statements")
async def list_org_statements(db: Reader, id: str, paging: Paging) -> Page[Statement]:
    return await statements.list_statements(db, paging, await _any_org(db, id))


@admin.get("admin/orgs/{id}/statements/{month}")
async def get_org_statement(db: Reader, id: str, month: str) -> Statement:
    return await statements.get(db, await _any_org(db, id), month)


@admin.get("admin/orgs/{id}/statements/{month}/html", "text/html")
async def print_org_statement(db: Reader, id: str, month: str) -> Response:
    return statement_page.render(await get_org_statement(db, id, month))
