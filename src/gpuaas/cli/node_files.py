"""What the commands about volumes and kept homes share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpuaas.cli.output import columns, note

if TYPE_CHECKING:
    from gpuaas.sdk import Fetched

Inside = Annotated[
    str, typer.Argument(metavar="[PATH]", help="From its top. Without it, all.", show_default=False)
]
To = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where its top is here. Without it, a folder of its name.")
]
WithGit = Annotated[bool, typer.Option("--with-git", help="Also .git folders, whose hooks git would run.")]
TABLE = columns("path", "kind", "size_bytes", "modified_at")
_MOST_NOTES = 20


def report(fetched: "Fetched", to: Path) -> None:
    for name, why in list(fetched.left_out.items())[:_MOST_NOTES]:
        note(f"Left out {name}: {why}.")
    if (more := len(fetched.left_out) - _MOST_NOTES) > 0:
        note(f"Left out {more} more.")
    note(
        f"Fetched {fetched.files} file{'s' * (fetched.files != 1)}, {fetched.size_bytes:,} bytes, into {to}/"
    )
