from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.cli.storage import copying, remote
from gpuaas.cli.storage.progress import in_units
from gpuaas.wire.problem import Problem

app = typer.Typer(name="storage", help="The project's files.", no_args_is_help=True)


@app.command()
def ls(path: Annotated[str, typer.Argument()] = "", output: Output = Format.TABLE) -> None:
    """What is in a folder."""
    table = columns(
        name=lambda entry: entry.name + "/" * entry.is_folder,
        size=lambda entry: None if entry.is_folder else in_units(entry.size_bytes),
        modified_at=lambda entry: entry.modified_at,
    )
    with session() as client:
        show_all(client.storage.list(remote.path(path)), output, table)


@app.command()
def cp(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...")],
    destination: str,
    _always_so: Annotated[bool, typer.Option("--recursive", "-r", "-R", hidden=True)] = False,
) -> None:
    """Copy files and folders to or from storage:PATH. A lone - is standard input or output.

    As in `gpuaas storage cp data storage:` or `gpuaas storage cp storage:results .`
    """
    sending = destination.startswith(remote.MARK)
    if any(source.startswith(remote.MARK) == sending for source in sources):
        raise Problem(
            f"Begin either the sources or the destination with {remote.MARK}, as in "
            f"`gpuaas storage cp data {remote.MARK}` or `gpuaas storage cp {remote.MARK}results .`"
        )
    with session() as client:
        (copying.send if sending else copying.fetch)(client, sources, destination)


@app.command()
def mkdir(path: str) -> None:
    """Make a folder, with those above it."""
    with session() as client:
        client.storage.mkdir(remote.path(path))


@app.command()
def mv(
    source: str,
    destination: str,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is there.")] = False,
) -> None:
    """Rename a file or a folder, or move it into a folder."""
    path, to = remote.path(source), remote.path(destination)
    with session() as client:
        if remote.means_inside(client, destination):
            to = remote.join(to, path.rpartition("/")[2])
        note(f"It is now {client.storage.rename(path, to, overwrite=overwrite).path}.")


@app.command()
def rm(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...")],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", help="With all that a folder holds.")
    ] = False,
) -> None:
    """Delete files and folders, for good."""
    with session() as client:
        for path in [remote.path(each) for each in paths]:
            client.storage.delete(path, recursive=recursive)


@app.command()
def usage(output: Output = Format.TABLE) -> None:
    """How much the project stores, and may."""
    with session() as client:
        used = client.storage.usage()
    if output is Format.TABLE:
        print(f"{in_units(used.used_bytes)} of {in_units(used.quota_bytes)} used")
        print(f"{used.entries:,} of {used.max_entries:,} files and folders")
        if used.uploading_bytes:
            print(f"{in_units(used.uploading_bytes)} held for uploads under way")
    else:
        show(used, output)
