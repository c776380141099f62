from typing import Annotated

import typer

from gpuaas.cli.events import After, Count, print_live
from gpuaas.cli.output import Format, Limit, Output, columns, note, show, show_all, show_history
from gpuaas.cli.session import session
from gpuaas.wire.problem import Problem

app = typer.Typer(
    name="notifications", help="What you should know, and how you hear of it.", no_args_is_help=True
)


@app.command("list")
def list_(
    unread: Annotated[bool, typer.Option("--unread", help="Only those.")] = False,
    limit: Limit = None,
    output: Output = Format.TABLE,
) -> None:
    """Newest first."""
    table = columns("id", "created_at", "read", "title", "text", read=lambda n: n.read_at is not None)
    with session() as client:
        show_history(client.notifications.list(unread=unread), output, table, limit)


@app.command()
def read(
    notification_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every one.")] = False,
) -> None:
    """Mark one as read, or all."""
    if (notification_id is not None) == everything:
        raise Problem("Give a notification's id, or --all.")
    with session() as client:
        if notification_id is None:
            note(f"Marked as read: {client.notifications.mark_all_read()}.")
        else:
            client.notifications.mark(notification_id)


@app.command()
def unread(notification_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Mark one as unread."""
    with session() as client:
        client.notifications.mark(notification_id, read=False)


@app.command()
def follow(after: After = None, count: Count = None, output: Output = Format.TABLE) -> None:
    """Print them as they come, one to a line."""
    with session() as client:
        print_live(client.notifications.follow(after=after), count, output, "created_at", "title", "text")


@app.command()
def preferences(output: Output = Format.TABLE) -> None:
    """Each type, and how you get it."""
    with session() as client:
        show_all(
            client.notifications.preferences(), output, columns("type", "in_app", "email", "description")
        )


@app.command("set")
def set_(
    notification_type: Annotated[str, typer.Argument(metavar="TYPE")],
    in_app: Annotated[
        bool | None, typer.Option("--in-app/--no-in-app", help="In the list, and live.")
    ] = None,
    email: Annotated[bool | None, typer.Option("--email/--no-email")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Choose how you get one type."""
    with session() as client:
        show(client.notifications.set_preference(notification_type, in_app=in_app, email=email), output)
