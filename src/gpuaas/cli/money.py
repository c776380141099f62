"""What the tenants' and the operator's commands about money share."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, columns, note, show, show_all
from gpuaas.wire.problem import Problem

if TYPE_CHECKING:
    from gpuaas.sdk import UsageGroup
    from gpuaas.sdk._billing import Reports, Statements

Amount = Annotated[Decimal, typer.Argument(parser=arguments.amount, metavar="AMOUNT")]
Reason = Annotated[str, typer.Option(help="Shown in the ledger.")]
Key = Annotated[str | None, typer.Option(help="A repeat with the same key, within a day, does nothing more.")]
Since = Annotated[
    datetime | None, typer.Option(parser=arguments.moment, metavar="TIME", help="From this time on.")
]
Until = Annotated[
    datetime | None, typer.Option(parser=arguments.moment, metavar="TIME", help="Up to this time.")
]
InMonth = Annotated[
    str | None,
    typer.Option("--month", parser=arguments.month, metavar="MONTH", help="In UTC, as statements are."),
]
Month = Annotated[str, typer.Argument(parser=arguments.month, metavar="MONTH", help="As in 2027-01.")]
By = Annotated[
    str, typer.Option(help="Of org, project, user, sku, app, type, day, month and label:KEY, with commas.")
]
Html = Annotated[bool, typer.Option("--html", help="As a page to save and print.")]
Focus = Annotated[bool, typer.Option("--focus", help="Every charge, as CSV in the FinOps FOCUS columns.")]

TAKES_AMOUNT = {"ignore_unknown_options": True}
"""So that -5 is read as an amount, and refused as one."""
LEDGER = columns("created_at", "kind", "amount", "currency", "description")
GRANTS = columns("amount", "left", "currency", "expires_at", "reason")
PAYMENTS = columns("id", "status", "amount", "refunded", "disputed", "currency", "created_at")
REFUNDS = columns("id", "payment_id", "method", "status", "amount", "currency", "created_at")
STATEMENTS = columns("month", "opening_balance", "total", "closing_balance", "currency")


def period(
    month: str | None, since: datetime | None, until: datetime | None
) -> tuple[datetime | None, datetime | None]:
    if not month:
        return since, until
    if since or until:
        raise Problem("Give --month, or --since and --until, but not both.")
    first = datetime.fromisoformat(f"{max(month, '1970-01')}-01").replace(tzinfo=UTC)
    return first, (min(first, first.replace(year=9000)) + timedelta(days=32)).replace(day=1)


def print_report(reports: "Reports", by: str, focus: bool, output: Format) -> None:
    if focus or output is Format.CSV:
        sys.stdout.buffer.writelines(reports.focus_csv() if focus else reports.csv(by))
        return
    groups = list(reports.grouped_by(by))
    table = {name: _part(name) for name in (groups[0].group if groups else ())}
    show_all(groups, output, {**table, **columns("hours", "cost", "currency")})
    if output is Format.TABLE and groups:
        note(f"In all: {sum(group.cost for group in groups)} {groups[0].currency}")


def _part(name: str) -> "Callable[[UsageGroup], object]":
    return lambda group: group.group[name]


def print_statement(statements: "Statements", month: str, html: bool, output: Format) -> None:
    if html:
        sys.stdout.buffer.write(statements.html(month).encode())
        return
    statement = statements.get(month)
    if output is not Format.CSV:
        show(statement, output, leave_out=["lines"])
    if output is not Format.JSON:
        show_all(statement.lines, output, columns("date", "description", "project", "amount"))
