import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from gpuaas.cli import node_files
from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.wire.problem import Problem

app = typer.Typer(name="volumes", help="Folders that outlive allocations.", no_args_is_help=True)


def _gib(text: str) -> int:
    if not (size := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:([gt])(?:i?b?))?\s*", text.lower())):
        raise typer.BadParameter(f"'{text}' is not a size. Give whole GiB or TiB, as in 50, 50G or 2T.")
    return int(size[1]) * (1024 if size[2] == "t" else 1)


Reference = Annotated[str, typer.Argument(metavar="NAME", help="The volume's name or id.")]
_SIZE = typer.Option("--size", parser=_gib, metavar="GIB", help="What is paid for, as in 50G or 2T.")
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
TABLE = columns(
    *("name", "status", "size_gib", "used_bytes", "place", "mounted_by", "hourly_price", "cost"),
    place=lambda volume: volume.file_system or volume.node_id,
)


def confirm_deletion(name: str, yes: bool) -> None:
    """A script is not asked."""
    if not yes and sys.stdin.isatty() and not typer.confirm(f"Delete {name} and all its files?", err=True):
        raise Problem("Nothing was deleted.")


@app.command()
def create(
    name: str,
    size: Annotated[int | None, _SIZE] = None,
    file_system: Annotated[str | None, typer.Option(help="From `gpuaas volumes file-systems`.")] = None,
    node: Annotated[str | None, typer.Option(help="Without either, the first node that mounts it.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Make one, of 1 GiB unless told otherwise. Mount it with `gpuaas run -v NAME:PATH`."""
    with session() as client:
        show(client.volumes.create(name, size_gib=size, file_system=file_system, node=node), output)


@app.command("list")
def list_(output: Output = Format.TABLE) -> None:
    """The project's."""
    with session() as client:
        show_all(client.volumes.list(), output, TABLE)


@app.command("show")
def show_(volume: Reference, output: Output = Format.TABLE) -> None:
    """One of them."""
    with session() as client:
        show(client.volumes.get(volume), output)


@app.command()
def resize(volume: Reference, size: Annotated[int, _SIZE], output: Output = Format.TABLE) -> None:
    """Change what is paid for. No file is touched."""
    with session() as client:
        show(client.volumes.resize(volume, size), output)


@app.command()
def delete(volume: Reference, yes: Yes = False) -> None:
    """Erase its files for good, and stop its charge."""
    with session() as client:
        found = client.volumes.get(volume)
        confirm_deletion(found.name, yes)
        client.volumes.delete(found.id)
    note(f"{found.name} is deleted.")


@app.command()
def files(volume: Reference, path: node_files.Inside = "", output: Output = Format.TABLE) -> None:
    """What is in one of its folders."""
    with session() as client:
        show_all(client.volumes.files(volume, path), output, node_files.TABLE)


@app.command()
def upload(
    volume: Reference,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="On this machine.")],
    path: Annotated[
        str, typer.Argument(help="From its top. After a last slash, the file's name is added.")
    ] = "",
    node: Annotated[str | None, typer.Option(help="For a volume that is on no node yet.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Copy a file into it. An older one is replaced only when the new one is whole."""
    if not path or path.endswith("/"):
        path += file.name
    with session() as client, file.open("rb") as content:
        show(client.volumes.upload(volume, path, content, node=node), output)


@app.command()
def fetch(
    volume: Reference,
    path: node_files.Inside = "",
    to: node_files.To = None,
    with_git: node_files.WithGit = False,
) -> None:
    """Copy a file or a folder of it to this machine."""
    with session() as client:
        to = to or Path(client.volumes.get(volume).name)
        node_files.report(client.volumes.fetch(volume, path, to=to, with_git=with_git), to)


@app.command()
def file_systems(output: Output = Format.TABLE) -> None:
    """The shared file systems that can hold volumes."""
    with session() as client:
        show_all(client.volumes.file_systems(), output, columns("name", "node_labels"))


@app.command()
def host_mounts(output: Output = Format.TABLE) -> None:
    """The site's folders that this project's workloads see, read-only."""
    with session() as client:
        show_all(client.volumes.host_mounts(), output, columns("name", "path", "node_labels"))
