import sys
from typing import Annotated

import typer

from gpuaas.cli.output import Format, Limit, Output, columns, show_history
from gpuaas.cli.session import session

app = typer.Typer(name="recordings", help="What terminals showed.", no_args_is_help=True)


@app.command("list")
def list_(
    allocation: Annotated[str | None, typer.Option(help="A name or an id.")] = None,
    user: Annotated[str | None, typer.Option(help="A name or an id.")] = None,
    limit: Limit = None,
    output: Output = Format.TABLE,
) -> None:
    """Newest first."""
    table = columns("id", "username", "allocation_name", "started_at", "ended_at", "size_bytes", "truncated")
    with session() as client:
        show_history(client.admin.recordings.list(allocation=allocation, user=user), output, table, limit)


@app.command()
def download(recording_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Print one as asciicast v2. Save it with `> FILE.cast`, for `asciinema play`."""
    with session() as client:
        sys.stdout.buffer.writelines(client.admin.recordings.download(recording_id))
