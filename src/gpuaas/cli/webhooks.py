from typing import Annotated

import typer

from gpuaas.cli.output import Format, Limit, Output, columns, note, show, show_all, show_history
from gpuaas.cli.session import session

app = typer.Typer(name="webhooks", help="Have the project's events posted to you.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(metavar="ID")]
EventTypes = Annotated[
    list[str] | None,
    typer.Option(
        "--event", metavar="TYPE", help="As in provisioning.failed or 'provisioning.*'. Repeat it for more."
    ),
]


@app.command()
def create(
    url: str, event_types: EventTypes = None, description: str | None = None, output: Output = Format.TABLE
) -> None:
    """Add one. Without --event, it gets all events."""
    with session() as client:
        show(client.webhooks.create(url, event_types=event_types or None, description=description), output)
    note("Keep the secret, to check signatures with. It is not shown again.")


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """The project's, and how they are doing."""
    table = columns("id", "url", "event_types", "enabled", "waiting", "dead_letters", "last_error")
    with session() as client:
        show_all(client.webhooks.list(), output, table)


@app.command("show")
def show_(webhook_id: Id, output: Output = Format.TABLE) -> None:
    """One of them."""
    with session() as client:
        show(client.webhooks.get(webhook_id), output)


@app.command()
def update(
    webhook_id: Id,
    url: str | None = None,
    event_types: EventTypes = None,
    description: str | None = None,
    enabled: Annotated[bool | None, typer.Option("--enable/--disable")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Change what is given. Events are not kept for a webhook while it is disabled."""
    with session() as client:
        changed = client.webhooks.update(
            webhook_id, url=url, event_types=event_types or None, description=description, enabled=enabled
        )
        show(changed, output)


@app.command()
def delete(webhook_id: Id) -> None:
    """Remove it, with what has not been delivered."""
    with session() as client:
        client.webhooks.delete(webhook_id)
    note("The webhook is deleted.")


@app.command()
def rotate_secret(webhook_id: Id, output: Output = Format.TABLE) -> None:
    """Get a new secret. The previous one signs too, for 24 hours."""
    with session() as client:
        show(client.webhooks.rotate_secret(webhook_id), output)


@app.command()
def ping(webhook_id: Id) -> None:
    """Send it a test event."""
    with session() as client:
        webhook = client.webhooks.ping(webhook_id)
    note(f"Queued. See how it went with `gpuaas webhooks show {webhook.id}`.")


@app.command()
def dead_letters(webhook_id: Id, limit: Limit = None, output: Output = Format.TABLE) -> None:
    """Its events that ran out of retries, newest first."""
    table = columns("message_id", "type", "dead_at", "attempts", "last_error")
    with session() as client:
        show_history(client.webhooks.dead_letters(webhook_id), output, table, limit)


@app.command()
def replay(webhook_id: Id) -> None:
    """Send its dead letters again."""
    with session() as client:
        note(f"Queued again: {client.webhooks.replay(webhook_id)}.")
