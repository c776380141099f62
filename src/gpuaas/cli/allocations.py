import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuaas.cli import arguments, node_files, ssh_config
from gpuaas.cli import scheduling_options as options
from gpuaas.cli.output import (
    Format,
    Limit,
    Output,
    columns,
    isolation,
    note,
    pretence,
    show,
    show_all,
    show_history,
)
from gpuaas.cli.session import session
from gpuaas.sdk import Allocation, Client
from gpuaas.wire.problem import NoAnswer

app = typer.Typer(name="allocations", help="Capacity in use.", no_args_is_help=True)

Reference = Annotated[str, typer.Argument(metavar="NAME", help="The allocation's name or id.")]
Sku = Annotated[
    str | None, typer.Option(help="From `gpuaas catalog list`. Without it, the cheapest that fits.")
]
Gpus = Annotated[
    int | None, typer.Option(help="On all nodes together. Without it, the fewest that the SKU sells.")
]
Name = Annotated[str | None, typer.Option(help="Without it, one is made up.")]
Duration = Annotated[
    int | None,
    typer.Option(
        "--for", parser=arguments.seconds, metavar="TIME", help="Release it after this long, as in 2h."
    ),
]
Env = Annotated[
    list[str] | None,
    typer.Option("--env", "-e", metavar="NAME[=VALUE]", help="A variable for the command. Can be repeated."),
]
Image = Annotated[
    str | None, typer.Option(help="An OCI image, as in ubuntu:24.04. Without it, the node's own software.")
]
VmImage = Annotated[
    str | None, typer.Option(metavar="NAME", help="For a slice: one of `gpuaas slices images`.")
]
Snapshot = Annotated[str | None, typer.Option(metavar="NAME", help="For a slice: start as a clone of it.")]
Entrypoint = Annotated[
    bool, typer.Option("--entrypoint", help="Run the image's own, with the command as its arguments, if any.")
]
Volumes = Annotated[
    list[str] | None,
    typer.Option("--volume", "-v", metavar="NAME:PATH[:ro]", help="Mount a volume. Can be repeated."),
]
Secrets = Annotated[
    list[str] | None,
    typer.Option("--secret", metavar="NAME", help="A project secret, as a variable. Can be repeated."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="For `gpuaas billing report`. Can be repeated."),
]
Status = Annotated[str | None, typer.Option(help="One state, or several separated by commas.")]
Search = Annotated[str | None, typer.Option(metavar="TEXT", help="Part of a name, in any case.")]
Timeout = Annotated[
    int | None, typer.Option(parser=arguments.seconds, metavar="TIME", help="Give up after this long.")
]
COMMAND_COMES_LAST = {"allow_interspersed_args": False}


def start(client: Client, nodes: int | None, **request: Any) -> list[Allocation]:
    """One allocation, or the members of a group."""
    if nodes and nodes > 1:
        return client.groups.create(nodes=nodes, **request).members
    return [client.allocations.create(**request)]


def once_active(client: Client, reference: str) -> Allocation:
    """Or once it has got past that."""
    if (allocation := client.allocations.get(reference)).status == "requested":
        note(f"{allocation.name}: {allocation.reason} Ctrl-C stops waiting.")
    elif allocation.status == "provisioning" and allocation.image:
        note(f"{allocation.name}: its node is getting {allocation.image}. Ctrl-C stops waiting.")
    elif allocation.status == "provisioning" and allocation.vm_image:
        note(f"{allocation.name}: its virtual machine is starting. Ctrl-C stops waiting.")
    waiting = allocation.status in ("requested", "provisioning")
    return client.allocations.wait(allocation.id, "active") if waiting else allocation


def _command(allocation: Allocation) -> str:
    text = shlex.join(allocation.command or ())
    return text if len(text) <= 40 else f"{text[:37]}..."


TABLE = columns(
    *("name", "status", "sku", "gpus", "exit_code", "cost", "created_at"),
    gpus=lambda allocation: f"{allocation.gpus}{pretence(allocation)}{isolation(allocation)}",
    starts_or_ends=lambda allocation: (
        None if allocation.ended_at else allocation.expected_start or allocation.ends_at
    ),
    command=_command,
)


@app.command("list")
def list_(
    status: Status = None, search: Search = None, limit: Limit = None, output: Output = Format.TABLE
) -> None:
    """The project's allocations, newest first."""
    with session() as client:
        show_history(client.allocations.list(status=status, search=search), output, TABLE, limit)


@app.command(context_settings=COMMAND_COMES_LAST)
def create(
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]")] = None,
    sku: Sku = None,
    gpus: Gpus = None,
    name: Name = None,
    duration: Duration = None,
    image: Image = None,
    entrypoint: Entrypoint = False,
    vm_image: VmImage = None,
    snapshot: Snapshot = None,
    env: Env = None,
    labels: Labels = None,
    volumes: Volumes = None,
    secrets: Secrets = None,
    nodes: options.Nodes = None,
    gpu_memory: options.GpuMemory = None,
    region: options.Region = None,
    node_labels: options.NodeLabels = None,
    reservation: options.Reservation = None,
    priority: options.Priority = None,
    preemptible: options.Preemptible = False,
    requeue: options.Requeue = False,
    idle_timeout: options.IdleTimeout = None,
    warning_signal: options.WarningSignal = None,
    queue: Annotated[
        bool, typer.Option("--queue", help="Wait for capacity, rather than be refused.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Ask for capacity. Without a command, it is held and charged until released."""
    with session() as client:
        members = start(
            client,
            nodes,
            sku=sku,
            gpus=gpus,
            command=command,
            image=image,
            entrypoint=entrypoint,
            vm_image=vm_image,
            snapshot=snapshot,
            name=name,
            env=arguments.variables(env),
            duration=duration,
            queue=queue,
            labels=arguments.labels(labels),
            volumes=volumes or (),
            secrets=secrets or (),
            **options.wanted(gpu_memory, region, node_labels),
            **options.terms(reservation, priority, preemptible, requeue, idle_timeout, warning_signal),
        )
        if len(members) > 1:
            show_all(members, output, TABLE)
        else:
            show(members[0], output)
        ssh_config.refresh(client)


@app.command("show")
def show_(allocation: Reference, output: Output = Format.TABLE) -> None:
    """Everything about one allocation."""
    with session() as client:
        show(client.allocations.get(allocation), output)


@app.command()
def metrics(
    allocation: Reference,
    last: Annotated[
        int | None,
        typer.Option(parser=arguments.seconds, metavar="TIME", help="Only this far back, as in 10m."),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Its use of CPUs, memory and GPUs, oldest first."""
    since = datetime.now(UTC) - timedelta(seconds=last) if last else None
    with session() as client:
        found = client.allocations.metrics(allocation, since=since)
    if output is Format.JSON:
        show(found, output)
        return
    table = columns(
        *("at", "cpu_millis", "memory_mib"),
        gpu_percent=lambda sample: [gpu.utilization_percent for gpu in sample.gpus],
        gpu_memory_mib=lambda sample: [gpu.memory_used_mib for gpu in sample.gpus],
    )
    show_all(found.samples, output, table)


@app.command()
def wait(
    allocation: Reference,
    active: Annotated[bool, typer.Option("--active", help="Only until it has started.")] = False,
    timeout: Timeout = None,
    output: Output = Format.TABLE,
) -> None:
    """Wait until it has ended."""
    with session() as client:
        try:
            show(
                client.allocations.wait(allocation, "active" if active else "final", timeout=timeout), output
            )
        except TimeoutError as error:
            raise NoAnswer(str(error)) from None


@app.command()
def release(allocation: Reference, output: Output = Format.TABLE) -> None:
    """Stop it, and its charge."""
    with session() as client:
        show(client.allocations.release(allocation), output)
        ssh_config.refresh(client)


@app.command()
def extend(allocation: Reference, by: options.By = None, output: Output = Format.TABLE) -> None:
    """Keep it longer. Without --by, lift an idle warning or else add up to an hour."""
    with session() as client:
        extended = client.allocations.extend(allocation, by)
    if output is not Format.TABLE:
        show(extended, output)
    elif extended.ends_at:
        print(f"{extended.name} now ends at {extended.ends_at.astimezone():%Y-%m-%d %H:%M:%S %Z}.")
    else:
        print(f"{extended.name} has no time limit. Its idle time counts afresh from now.")


@app.command(context_settings={"ignore_unknown_options": True})
def priority(allocation: Reference, priority: int, output: Output = Format.TABLE) -> None:
    """Change its place among the project's waiters. Higher goes first."""
    with session() as client:
        show(client.allocations.set_priority(allocation, priority), output)


@app.command()
def files(allocation: Reference, path: node_files.Inside = "", output: Output = Format.TABLE) -> None:
    """What is in a folder of the home that it left."""
    with session() as client:
        show_all(client.run_files.list(allocation, path), output, node_files.TABLE)


@app.command()
def fetch(
    allocation: Reference,
    path: node_files.Inside = "",
    to: node_files.To = None,
    with_git: node_files.WithGit = False,
) -> None:
    """Copy a file or a folder of the home that it left to this machine."""
    with session() as client:
        to = to or Path(client.allocations.get(allocation).name)
        node_files.report(client.run_files.fetch(allocation, path, to=to, with_git=with_git), to)


@app.command()
def delete_files(allocation: Reference) -> None:
    """Erase the home that it left, before its time is up."""
    with session() as client:
        client.run_files.delete(allocation)
    note("Its files are deleted.")
