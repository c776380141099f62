from typing import Annotated

import typer

from gpuaas.cli import allocations, reservations, when
from gpuaas.cli.output import Format, Limit, Output, columns, show, show_all, show_history
from gpuaas.cli.session import session

app = typer.Typer()
bookings = typer.Typer(name="reservations", help="Those of every project.", no_args_is_help=True)
maintenance = typer.Typer(name="maintenance", help="Times when a node runs nothing.", no_args_is_help=True)
app.add_typer(bookings)
app.add_typer(maintenance)


@app.command()
def queue(output: Output = Format.TABLE) -> None:
    """The projects that have work waiting, in the order of their turns. Use is in decayed GPU-hours."""
    table = columns(
        "org", "project", "waiting", "tier", "org_weight", "org_use", "project_weight", "project_use"
    )
    with session() as client:
        show_all(client.admin.calendar.queue(), output, table)


@bookings.command("list")
def list_bookings(
    status: allocations.Status = None, limit: Limit = None, output: Output = Format.TABLE
) -> None:
    """Newest first."""
    with session() as client:
        found = client.admin.calendar.reservations(status=status)
        show_history(found, output, {**columns("id"), **reservations.TABLE}, limit)


@bookings.command()
def cancel(
    id: str,
    reason: Annotated[str, typer.Option(help="Its owner is told this.")],
    output: Output = Format.TABLE,
) -> None:
    """Cancel anyone's booking, or one occurrence, with no fee."""
    with session() as client:
        reservations.show_reservation(client.admin.calendar.cancel_reservation(id, reason), output)


@maintenance.command()
def create(
    node: str,
    start: reservations.Start,
    end: Annotated[str, typer.Option(metavar="TIME")],
    reason: Annotated[str, typer.Option(help="For the staff's records.")],
    time_zone: reservations.Zone = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Cut running work short, and refund bookings that cannot be moved."),
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Book a window. Bookings that have not started are moved to other nodes."""
    begins = when.read(start, where := when.zone(time_zone))
    with session() as client:
        window = client.admin.calendar.book_maintenance(
            node, begins, when.read(end, where, begins), reason, time_zone=where.key, force=force
        )
    show(window, output)


@maintenance.command("list")
def list_windows(output: Output = Format.TABLE) -> None:
    """Those that are not over."""
    table = columns("id", "node_name", "start", "end", "reason")
    with session() as client:
        show_all(client.admin.calendar.maintenance_windows(), output, table)


@maintenance.command()
def delete(id: str) -> None:
    """Call a window off, or end it early."""
    with session() as client:
        client.admin.calendar.delete_maintenance(id)
