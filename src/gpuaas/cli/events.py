import csv
import itertools
import sys
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
import typer

from gpuaas.cli.output import Format, Output, printable
from gpuaas.cli.session import session
from gpuaas.wire.cells import spreadsheet_cell

app = typer.Typer(name="events", help="What happens in the project.", no_args_is_help=True)

After = Annotated[
    str | None,
    typer.Option(metavar="POSITION", help="Resume there; 0 is the beginning. Without it, from now."),
]
Count = Annotated[int | None, typer.Option(min=1, help="Exit after so many.")]


@app.command()
def follow(after: After = None, count: Count = None, output: Output = Format.TABLE) -> None:
    """Print the events of the project and its org as they come, one to a line."""
    with session() as client:
        print_live(client.events.follow(after=after), count, output, "time", "type", "subject")


def print_live(stream: Iterable[tuple[str, Any]], count: int | None, output: Format, *brief: str) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, (position, item) in enumerate(itertools.islice(stream, count)):
        fields = {"position": position, **msgspec.to_builtins(item)}
        if output is Format.JSON:
            print(msgspec.json.encode(fields).decode())
        elif output is Format.CSV:
            writer.writerows([*([] if number else [fields]), map(spreadsheet_cell, fields.values())])
        else:
            print(printable("  ".join(fields[name] for name in brief)))
        sys.stdout.flush()
