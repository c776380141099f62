"""`gpuaas admin nodes recut`."""

import time
from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, isolation, note, show, show_all
from gpuaas.cli.session import session
from gpuaas.sdk import NodeDetail, NodeGpu
from gpuaas.wire.problem import Problem

_CONFLICT = 5
_LOOK_EVERY_SECONDS = 0.25

SLOTS = columns(
    *("unit_id", "kind", "profile", "memory_mib", "status", "model", "numa_node", "health_reasons"),
    kind=lambda slot: f"{slot.kind}{isolation(slot)}",
)
GPUS = columns(
    *("gpu_id", "kind", "profiles", "shares", "status", "standing", "next_step", "error"),
    error=lambda gpu: gpu.error or gpu.check_error,
)


def recut(
    node: Annotated[str, typer.Argument(help="Its name or id.")],
    gpu: Annotated[str, typer.Argument(help="Its id, from `gpuaas admin nodes show`.")],
    whole: Annotated[bool, typer.Option("--whole", help="Sell it in one piece.")] = False,
    mig: Annotated[
        str | None,
        typer.Option(metavar="PROFILES", help="One for each instance, as in 3g.40gb,1g.10gb,1g.10gb."),
    ] = None,
    time_shares: Annotated[
        int | None, typer.Option(metavar="N", help="For N workloads at once, which are not isolated.")
    ] = None,
    wait: Annotated[bool, typer.Option(help="Until the node has done it.")] = True,
    output: Output = Format.TABLE,
) -> None:
    """Make an idle GPU whole, MIG instances or time-shares."""
    if whole + (mig is not None) + (time_shares is not None) != 1:
        raise Problem("Give one of --whole, --mig and --time-shares.")
    kind = "whole" if whole else "shared" if mig is None else "mig"
    profiles = None if mig is None else [word.strip() for word in mig.split(",")]
    with session() as client:
        found = client.admin.nodes.recut(node, gpu, kind, profiles=profiles, shares=time_shares)
        if _card(found, gpu).status == "recutting":
            note(f"{found.name} is re-cutting {gpu}. Nothing of it is sold meanwhile.")
        while wait and _card(found, gpu).status == "recutting":
            time.sleep(_LOOK_EVERY_SECONDS)
            found = client.admin.nodes.get(found.id)
    if output is Format.TABLE:
        show_all([slot for slot in found.slots if slot.gpu_id == gpu], output, SLOTS)
    else:
        show(found, output)
    if error := _card(found, gpu).error:
        note(f"The re-cut failed, and {gpu} is off sale until one succeeds. {error}")
        raise typer.Exit(_CONFLICT)


def _card(node: NodeDetail, gpu_id: str) -> NodeGpu:
    return next(each for each in node.gpus if each.gpu_id == gpu_id)
