"""The options that say where work goes, how it waits and how it ends."""

from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.sdk._allocations import Wanted

GpuMemory = Annotated[
    int | None,
    typer.Option(
        parser=arguments.memory_mib, metavar="SIZE", help="The least that each GPU may have, as in 40GB."
    ),
]
Region = Annotated[str | None, typer.Option(help="Only nodes there.")]
NodeLabels = Annotated[
    list[str] | None,
    typer.Option("--node-label", metavar="KEY=VALUE", help="Only nodes that carry it. Can be repeated."),
]
Nodes = Annotated[int | None, typer.Option(min=1, help="How many nodes the GPUs are spread over.")]
Reservation = Annotated[
    str | None, typer.Option(metavar="NAME", help="Run in that booking, at no further cost.")
]
Priority = Annotated[
    int | None, typer.Option(help="Among the project's waiters, higher goes first. The default is 0.")
]
Preemptible = Annotated[
    bool, typer.Option("--preemptible", help="Cheaper, but stopped when others need its GPUs.")
]
Requeue = Annotated[bool, typer.Option("--requeue", help="Once preempted, wait again and run afresh.")]
IdleTimeout = Annotated[
    int | None,
    typer.Option(parser=arguments.seconds, metavar="TIME", help="Release it once idle for this long."),
]
WarningSignal = Annotated[
    str | None,
    typer.Option(
        parser=lambda name: name.upper().removeprefix("SIG"),
        metavar="SIGNAL",
        help="Sent to the command with the warning of its end, as in USR1.",
    ),
]
By = Annotated[
    int | None, typer.Option(parser=arguments.seconds, metavar="TIME", help="How much longer, as in 30m.")
]


def wanted(gpu_memory: int | None, region: str | None, node_labels: list[str] | None) -> Wanted:
    return Wanted(gpu_memory_mib=gpu_memory, region=region, node_labels=arguments.labels(node_labels))


def terms(*values: object) -> dict[str, object]:
    """In the order in which the options stand above."""
    names = ("reservation_id", "priority", "preemptible", "requeue", "idle_timeout", "warning_signal")
    return dict(zip(names, values, strict=True))
