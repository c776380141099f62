from typing import Annotated

import typer

from gpuaas.cli.allocations import TABLE, Reference
from gpuaas.cli.output import Format, Output, columns, show, show_all
from gpuaas.cli.session import session
from gpuaas.wire.problem import Problem

app = typer.Typer(
    name="slices",
    help="Virtual machines. Start one with `allocations create` or `run`, and --vm-image or --snapshot.",
    no_args_is_help=True,
)
IMAGES = columns("name", "default", "uefi", "description")
_SNAPSHOTS = columns("name", "status", "vm_image", "node_name", "size_bytes", "created_at", "reason")
Wait = Annotated[bool, typer.Option(help="Until it is done.")]


@app.command()
def images(output: Output = Format.TABLE) -> None:
    """What a slice can start from."""
    with session() as client:
        show_all(client.slices.images(), output, IMAGES)


@app.command()
def snapshot(
    allocation: Reference,
    name: Annotated[str | None, typer.Argument(help="For the snapshot.")] = None,
    wait: Wait = True,
    output: Output = Format.TABLE,
) -> None:
    """Copy a running slice's root disk. Clone it with `gpuaas allocations create --snapshot NAME`."""
    with session() as client:
        taken = client.slices.take_snapshot(allocation, name, wait=wait)
    show(taken, output)
    if taken.status == "failed":
        raise Problem(f"The snapshot failed: {taken.reason}")


@app.command()
def snapshots(output: Output = Format.TABLE) -> None:
    """The project's snapshots, newest first."""
    with session() as client:
        show_all(client.slices.snapshots(), output, _SNAPSHOTS)


@app.command()
def delete_snapshot(name: str) -> None:
    """Its clones keep their disks."""
    with session() as client:
        client.slices.delete_snapshot(name)


@app.command()
def resize(
    allocation: Reference,
    gpus: Annotated[int, typer.Option(help="CPUs, memory and disk follow.")],
    wait: Wait = True,
    output: Output = Format.TABLE,
) -> None:
    """Restart a slice with another number of GPUs. It keeps its root disk, and loses its scratch disks' data."""
    with session() as client:
        found = client.slices.resize(allocation, gpus, wait=wait)
    if output is Format.TABLE:
        show_all([found], output, TABLE)
    else:
        show(found, output)
    if wait and found.status != "active":
        raise Problem(
            f"{found.name} is {found.status}. {found.reason} See `gpuaas slices snapshots` for its disk."
        )
