import time
from typing import Annotated

import typer

from gpuaas.cli import money
from gpuaas.cli.output import Format, Limit, Output, columns, note, show, show_all, show_history
from gpuaas.cli.session import session
from gpuaas.wire.problem import Problem

app = typer.Typer(name="billing", help="Money.", no_args_is_help=True)
_POLL_SECONDS = 2


@app.command()
def balance(output: Output = Format.TABLE) -> None:
    """What the project's org can spend."""
    with session() as client:
        show(client.billing.balance(), output)


@app.command()
def forecast(output: Output = Format.TABLE) -> None:
    """When the money runs out, with any warnings."""
    with session() as client:
        show(client.billing.forecast(), output)
        for warning in client.billing.warnings():
            note(f"Warning: {warning.message}")


@app.command()
def usage(
    since: money.Since = None, until: money.Until = None, limit: Limit = None, output: Output = Format.TABLE
) -> None:
    """Each thing that the project started, and what it cost, newest first."""
    table = columns(
        "resource_name", "sku", "quantity", "hourly_rate", "started_at", "seconds", "cost", "currency"
    )
    with session() as client:
        show_history(client.billing.usage(since=since, until=until), output, table, limit)


@app.command()
def report(
    by: money.By = "day",
    whole_org: Annotated[bool, typer.Option("--whole-org", help="All the org's projects.")] = False,
    month: money.InMonth = None,
    since: money.Since = None,
    until: money.Until = None,
    focus: money.Focus = False,
    output: Output = Format.TABLE,
) -> None:
    """Usage added up, by default for this month."""
    since, until = money.period(month, since, until)
    with session() as client:
        money.print_report(
            client.billing.report(whole_org=whole_org, since=since, until=until), by, focus, output
        )


@app.command()
def ledger(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """The org's credits and charges, newest first."""
    with session() as client:
        show_history(client.billing.ledger(), output, money.LEDGER, limit)


@app.command()
def statements(output: Output = Format.TABLE) -> None:
    """The org's closed months."""
    with session() as client:
        show_all(client.billing.statements.list(), output, money.STATEMENTS)


@app.command()
def statement(month: money.Month, html: money.Html = False, output: Output = Format.TABLE) -> None:
    """One month, with its lines."""
    with session() as client:
        money.print_statement(client.billing.statements, month, html, output)


@app.command()
def terms(output: Output = Format.TABLE) -> None:
    """The org's credit limit and discount."""
    with session() as client:
        show(client.billing.terms(), output)


@app.command()
def grants(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """What the org was given, and when it expires."""
    with session() as client:
        show_history(client.billing.grants(), output, money.GRANTS, limit)


@app.command()
def holds(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """Money that is set aside."""
    with session() as client:
        table = columns("amount", "drawn", "returned", "left", "currency", "reason")
        show_history(client.billing.holds(), output, table, limit)


@app.command(context_settings=money.TAKES_AMOUNT)
def top_up(
    amount: money.Amount,
    wait: Annotated[bool, typer.Option("--wait", help="Until it is paid, or can no longer be.")] = False,
    idempotency_key: money.Key = None,
    output: Output = Format.TABLE,
) -> None:
    """Print a link at which to pay by card."""
    with session() as client:
        checkout = client.billing.top_up(amount, idempotency_key=idempotency_key)
        if output is Format.TABLE:
            note(f"Pay {checkout.amount} {checkout.currency} here, within a day:")
            print(checkout.url, flush=True)
        else:
            show(checkout, output)
        while wait and (payment := client.billing.payment(checkout.id)).status in ("initiated", "processing"):
            time.sleep(_POLL_SECONDS)
        if wait and payment.status != "credited":
            raise Problem(f"The payment is {payment.status}. {payment.reason or 'Start another.'}")
        if wait:
            note(f"It is paid. The balance is {client.billing.balance().balance} {payment.currency}.")


@app.command()
def methods(output: Output = Format.TABLE) -> None:
    """Whether this cloud takes cards, and the bounds of one top-up."""
    with session() as client:
        show(client.billing.payment_methods(), output)


@app.command()
def portal() -> None:
    """Print a link to the org's billing details at Stripe."""
    with session() as client:
        print(client.billing.portal().url)


@app.command()
def payments(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """The org's card payments, newest first."""
    with session() as client:
        show_history(client.billing.payments(), output, money.PAYMENTS, limit)


@app.command()
def refunds(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """The org's refunds, newest first."""
    with session() as client:
        show_history(client.billing.refunds(), output, money.REFUNDS, limit)
