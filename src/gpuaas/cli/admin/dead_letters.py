from typing import Annotated

import typer

from gpuaas.cli.output import Format, Limit, Output, columns, note, show_history
from gpuaas.cli.session import session
from gpuaas.wire.problem import Problem

app = typer.Typer(name="dead-letters", help="Events and mail that ran out of retries.", no_args_is_help=True)

Receiver = Annotated[str | None, typer.Option(help="nats, mail or a webhook's id.")]


@app.command("list")
def list_(receiver: Receiver = None, limit: Limit = None, output: Output = Format.TABLE) -> None:
    """Newest first."""
    table = columns("id", "receiver", "type", "dead_at", "attempts", "last_error")
    with session() as client:
        show_history(client.admin.dead_letters.list(receiver=receiver), output, table, limit)


@app.command()
def replay(
    letter_id: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    receiver: Receiver = None,
    everything: Annotated[bool, typer.Option("--all", help="Those of every receiver.")] = False,
) -> None:
    """Send one again, or those of a receiver, or all."""
    if [letter_id is not None, receiver is not None, everything].count(True) != 1:
        raise Problem("Give one of these: a dead letter's id, --receiver, or --all.")
    with session() as client:
        if letter_id is None:
            note(f"Queued again: {client.admin.dead_letters.replay_all(receiver=receiver)}.")
        else:
            client.admin.dead_letters.replay(letter_id)
            note("Queued again: 1.")


@app.command()
def discard(letter_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Give one up for good."""
    with session() as client:
        client.admin.dead_letters.discard(letter_id)
    note("The dead letter is discarded.")
