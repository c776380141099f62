from datetime import datetime
from decimal import Decimal
from typing import Annotated

import typer

from gpuaas.cli import arguments, budgets, money
from gpuaas.cli.output import Format, Limit, Output, columns, show, show_all, show_history
from gpuaas.cli.session import session

app = typer.Typer(
    name="billing", help="Any org's terms, grants, refunds and statements; revenue.", no_args_is_help=True
)
app.add_typer(budgets.commands(lambda client: client.admin.billing.budgets, operator=True))
Org = Annotated[str, typer.Argument(help="Its id or name.")]
OnlyOrg = Annotated[str | None, typer.Option(help="Only this org.")]


@app.command()
def terms(
    org: Org,
    credit_limit: Annotated[
        Decimal | None,
        typer.Option(parser=arguments.amount, metavar="AMOUNT", help="Above 0, it is postpaid."),
    ] = None,
    discount: Annotated[
        Decimal | None,
        typer.Option(parser=lambda text: arguments.amount(text.strip().removesuffix("%")), metavar="PERCENT"),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show or change an org's credit limit and discount."""
    with session() as client:
        if credit_limit is None and discount is None:
            show(client.admin.billing.terms(org), output)
        else:
            show(
                client.admin.billing.set_terms(org, credit_limit=credit_limit, discount_percent=discount),
                output,
            )


@app.command(context_settings=money.TAKES_AMOUNT)
def grant(
    org: Org,
    amount: money.Amount,
    reason: money.Reason,
    expires: Annotated[datetime | None, typer.Option(parser=arguments.moment, metavar="TIME")] = None,
    idempotency_key: money.Key = None,
    output: Output = Format.TABLE,
) -> None:
    """Give money that is spent first, and may expire."""
    with session() as client:
        show(
            client.admin.billing.grant(
                org, amount, reason, expires_at=expires, idempotency_key=idempotency_key
            ),
            output,
        )


@app.command()
def grants(org: Org, limit: Limit = None, output: Output = Format.TABLE) -> None:
    """An org's, newest first."""
    with session() as client:
        show_history(client.admin.billing.grants(org), output, money.GRANTS, limit)


@app.command()
def ledger(org: Org, limit: Limit = None, output: Output = Format.TABLE) -> None:
    """An org's, newest first."""
    with session() as client:
        show_history(client.admin.billing.ledger(org), output, {**columns("id"), **money.LEDGER}, limit)


@app.command(context_settings=money.TAKES_AMOUNT)
def correct(
    org: Org,
    entry_id: Annotated[str, typer.Argument(help="The credit's, from the ledger.")],
    amount: money.Amount,
    reason: money.Reason,
    idempotency_key: money.Key = None,
    output: Output = Format.TABLE,
) -> None:
    """Take back some of a credit that was given by mistake."""
    with session() as client:
        show(
            client.admin.billing.correct(org, entry_id, amount, reason, idempotency_key=idempotency_key),
            output,
        )


@app.command(context_settings=money.TAKES_AMOUNT)
def refund(
    org: Org,
    amount: money.Amount,
    reason: money.Reason,
    payment: Annotated[str | None, typer.Option(metavar="ID", help="Without it, the newest first.")] = None,
    idempotency_key: money.Key = None,
    output: Output = Format.TABLE,
) -> None:
    """Give back card money that is unspent."""
    with session() as client:
        made = client.admin.billing.refund(
            org, amount, reason, payment_id=payment, idempotency_key=idempotency_key
        )
        show_all(made, output, money.REFUNDS)


@app.command()
def payments(
    org: OnlyOrg = None, status: str | None = None, limit: Limit = None, output: Output = Format.TABLE
) -> None:
    """Card payments, newest first."""
    with session() as client:
        table = {**money.PAYMENTS, **columns("org_id", "reason")}
        show_history(client.admin.billing.payments(org=org, status=status), output, table, limit)


@app.command()
def refunds(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """Newest first."""
    with session() as client:
        show_history(client.admin.billing.refunds(), output, {**money.REFUNDS, **columns("failure")}, limit)


@app.command()
def revenue(output: Output = Format.TABLE) -> None:
    """Usage, payments and credit, by month."""
    paid = ("usage", "card_payments", "card_refunds", "disputes")
    table = columns("month", *paid, "operator_credit", "grants", "grants_expired", "fault_credit")
    with session() as client:
        show_all(client.admin.billing.revenue(), output, table)


@app.command()
def report(
    by: money.By = "org",
    org: OnlyOrg = None,
    month: money.InMonth = None,
    since: money.Since = None,
    until: money.Until = None,
    focus: money.Focus = False,
    output: Output = Format.TABLE,
) -> None:
    """Everyone's usage added up, by default for this month."""
    since, until = money.period(month, since, until)
    with session() as client:
        money.print_report(client.admin.billing.report(org=org, since=since, until=until), by, focus, output)


@app.command()
def statements(org: Org, output: Output = Format.TABLE) -> None:
    """An org's closed months."""
    with session() as client:
        show_all(client.admin.billing.statements(org).list(), output, money.STATEMENTS)


@app.command()
def statement(org: Org, month: money.Month, html: money.Html = False, output: Output = Format.TABLE) -> None:
    """One month of an org, with its lines."""
    with session() as client:
        money.print_statement(client.admin.billing.statements(org), month, html, output)
