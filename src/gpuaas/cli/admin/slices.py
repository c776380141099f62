"""What an admin sets up for slices: the catalog of images, and each node's slots."""

from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.cli.slices import IMAGES
from gpuaas.wire.problem import Problem
from gpuaas.wire.slices import SliceSlots

images = typer.Typer(name="vm-images", help="The disk images that slices start from.", no_args_is_help=True)
slots = typer.Typer()
Node = Annotated[str, typer.Argument(help="Its name or id.")]


@images.command("list")
def list_images(output: Output = Format.TABLE) -> None:
    """The catalog."""
    with session() as client:
        show_all(client.admin.slices.images(), output, {**IMAGES, **columns("url")})


@images.command("set")
def set_image(
    name: str,
    url: Annotated[str, typer.Option(help="Where nodes fetch the qcow2 or raw disk.")],
    sha256: Annotated[str, typer.Option(help="A node uses nothing else.")],
    description: str = "",
    uefi: Annotated[bool, typer.Option("--uefi", help="Boot it with UEFI, as large GPUs need.")] = False,
    default: Annotated[bool, typer.Option("--default", help="For slices that name no image.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Add an image, or replace it."""
    with session() as client:
        found = client.admin.slices.set_image(
            name, url, sha256, description=description, uefi=uefi, default=default
        )
    show(found, output)


@images.command("delete")
def delete_image(name: str) -> None:
    """Slices and snapshots that came from it keep their disks."""
    with session() as client:
        client.admin.slices.delete_image(name)


def _show(found: SliceSlots, output: Format) -> None:
    if output is Format.JSON:
        show(found, output)
        return
    table = columns("gpu_id", "status", "functions", "numa_node", "disk", "fabric_function", "blockers")
    show_all(found.slots, output, table)
    if found.spares and output is Format.TABLE:
        print()
        show_all(found.spares, output, columns("kind", "id", "numa_node", "size_mib", "blockers"))


@slots.command("slots")
def list_slots(node: Node, output: Output = Format.TABLE) -> None:
    """What each of its GPUs would take into a slice, and what stands in the way."""
    with session() as client:
        _show(client.admin.slices.slots(node), output)


@slots.command()
def approve(
    node: Node,
    gpus: Annotated[list[str] | None, typer.Argument(help="Without any, all that have no blocker.")] = None,
    disk: Annotated[
        str | None, typer.Option(metavar="WWID", help="In place of the proposed one, or none.")
    ] = None,
    fabric_function: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="In place of the proposed one, or none.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do not ask before giving disks up to be erased.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Sell GPUs for slices, with the parts that `slots` proposes."""

    def chosen(given: str | None, proposed: str | None) -> str | None:
        return None if (given or "").lower() == "none" else given or proposed

    with session() as client:
        found = client.admin.slices.slots(node)
        known = {name: slot for slot in found.slots for name in (slot.gpu_id, *slot.functions[:1])}
        if unknown := [name for name in gpus or () if name not in known]:
            raise Problem(f"{node} has no GPU {unknown[0]}. `gpuaas admin nodes slots {node}` lists them.")
        due = [known[name] for name in gpus or ()] or [
            slot for slot in found.slots if slot.status == "proposed" and not slot.blockers
        ]
        if len(due) > 1 and (chosen(disk, None) or chosen(fabric_function, None)):
            raise Problem("A disk or a fabric function goes with one GPU. Name that GPU.")
        if (disks := [each for slot in due if (each := chosen(disk, slot.disk))]) and not yes:
            typer.confirm(
                f"All on these disks will be erased: {', '.join(disks)}. Go on?", abort=True, err=True
            )
        for slot in due:
            parts = chosen(disk, slot.disk), chosen(fabric_function, slot.fabric_function)
            found = client.admin.slices.approve(node, slot.gpu_id, disk=parts[0], fabric_function=parts[1])
    if not due:
        note("Nothing is left to approve.")
    _show(found, output)


@slots.command()
def withdraw(node: Node, gpu: str, output: Output = Format.TABLE) -> None:
    """Sell a GPU for slices no longer. Its disk is then never touched."""
    with session() as client:
        _show(client.admin.slices.withdraw(node, gpu), output)
