from datetime import datetime
from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Limit, Output, columns, show, show_history
from gpuaas.cli.session import session

app = typer.Typer(name="billing", help="Money.", no_args_is_help=True)


@app.command()
def balance(output: Output = Format.TABLE) -> None:
    """What the project's org can spend."""
    with session() as client:
        show(client.billing.balance(), output)


@app.command()
def usage(
    since: Annotated[
        datetime | None,
        typer.Option(parser=arguments.moment, metavar="TIME", help="Started at or after this."),
    ] = None,
    until: Annotated[
        datetime | None, typer.Option(parser=arguments.moment, metavar="TIME", help="Started before this.")
    ] = None,
    limit: Limit = None,
    output: Output = Format.TABLE,
) -> None:
    """What the project used and what it cost, newest first."""
    table = columns(
        "resource_name", "sku", "quantity", "hourly_rate", "started_at", "seconds", "cost", "currency"
    )
    with session() as client:
        show_history(client.billing.usage(since=since, until=until), output, table, limit)


@app.command()
def ledger(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """The org's credits and charges, newest first."""
    table = columns("created_at", "kind", "amount", "currency", "description")
    with session() as client:
        show_history(client.billing.ledger(), output, table, limit)
