"""Commands that run on a node."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

import typer

from gpuaas.cli.output import Format, Output, columns, note, show, show_all
from gpuaas.wire.folders import default_data_dir
from gpuaas.wire.problem import Problem

app = typer.Typer(name="agent", help="Make this machine a node.", no_args_is_help=True)

StateDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        help="For the node's key and its sandboxes. [default: /var/lib/gpuaas-agent for root, else "
        "~/.local/share/gpuaas-agent]",
    ),
]
FakeGpus = Annotated[int, typer.Option(min=0, max=64, help="Pretend GPUs, in place of the real ones.")]
GroupAddress = Annotated[
    str | None,
    typer.Option(
        metavar="IPV4",
        envvar="GPUAAS_AGENT_GROUP_ADDRESS",
        help="Where the other nodes of a group reach this one. [default: the address on its route to the "
        "server, else on its default route]",
    ),
]
Report = Path | None


def _state_dir(given: Path | None) -> Path:
    default = Path("/var/lib" if os.geteuid() == 0 else default_data_dir().parent, "gpuaas-agent")
    return (given or default).expanduser().resolve()


@app.command()
def join(
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="The server's agent port.")],
    token: Annotated[str, typer.Option(envvar="GPUAAS_JOIN_TOKEN", help="From `gpuaas admin nodes add`.")],
    state_dir: StateDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Give up an earlier identity.")] = False,
) -> None:
    """Trade a one-time token for this node's certificate."""
    from gpuaas.agent import identity, service
    from gpuaas.wire.protocol import JoinToken

    folder, parsed = _state_dir(state_dir), JoinToken.parse(token)
    with service.sole_agent(folder):
        if identity.has_joined(folder) and not replace:
            raise Problem(
                f"A node has joined from {folder} already. Start it with `gpuaas agent run`, or add --replace."
            )
        me = asyncio.run(identity.join(folder, server, parsed))
    note(
        f"Joined as node {me.node_id}. Now run `gpuaas agent run{f' --state-dir {folder}' if state_dir else ''}`."
    )


@app.command()
def run(
    state_dir: StateDir = None,
    server: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="If it has moved since the join.")
    ] = None,
    fake_gpus: FakeGpus = 0,
    hide: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Keep a folder from sandboxes. Can be repeated.")
    ] = None,
    group_address: GroupAddress = None,
    log_file: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: stderr]")] = None,
) -> None:
    """Serve the cloud that this node has joined. Workloads go on when it stops."""
    from gpuaas.agent import service
    from gpuaas.wire import logs
    from gpuaas.wire.lifetimes import run_until_signalled

    logs.configure("info", log_file)
    run_until_signalled(service.serve(_state_dir(state_dir), server, fake_gpus, hide or [], group_address))


@app.command()
def inspect(
    nvidia_smi_xml: Annotated[Report, typer.Option(metavar="FILE", help="From `nvidia-smi -q -x`.")] = None,
    rocm_smi_json: Annotated[Report, typer.Option(metavar="FILE", help="From `rocm-smi -a --json`.")] = None,
    topology: Annotated[Report, typer.Option(metavar="FILE", help="From `nvidia-smi topo -m`.")] = None,
    kernel_log: Annotated[Report, typer.Option(metavar="FILE", help="From `dmesg`.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """What the agent makes of this machine, or of saved reports."""
    from gpuaas.agent.discovery import Discovery, Reports, read_reports
    from gpuaas.wire.hardware import Inventory

    machine = None if nvidia_smi_xml or rocm_smi_json else asyncio.run(Discovery(_state_dir(None)).scan())
    found: Inventory | Reports
    if machine and not (topology or kernel_log):
        found = machine
    else:
        found = read_reports(
            nvidia_smi_xml=nvidia_smi_xml,
            rocm_smi_json=rocm_smi_json,
            topology=topology,
            kernel_log=kernel_log,
            gpus=machine.gpus if machine else (),
        )
    gpus = columns(
        *(
            "id",
            "model",
            "memory_mib",
            "pci_address",
            "numa_node",
            "mig_devices",
            "healthy",
            "health_reasons",
        ),
        mig_devices=lambda gpu: len(gpu.mig_devices) or None,
    )
    if output is Format.JSON:
        show(found, output)
    else:
        if output is Format.TABLE and isinstance(found, Inventory):
            numa_nodes = f"{len(found.numa_nodes)} NUMA node{'s' * (len(found.numa_nodes) != 1)}"
            print(f"{found.hostname}: {found.cpus} CPUs, {found.memory_mib} MiB, {numa_nodes}\n")
        show_all(found.gpus, output, gpus)
    if output is Format.TABLE and isinstance(found, Reports):
        if found.topology and found.topology.matrix:
            print()
            for label, links in zip(found.topology.gpus, found.topology.matrix, strict=True):
                print(f"{label:6}", *(f"{link:5}" for link in links))
        if found.xids:
            print()
            show_all(found.xids, output, columns("pci_address", "code", "count", "action", "meaning"))
    stale = (
        [f"{vendor} GPUs could not be read. {why}" for vendor, why in machine.stale.items()]
        if machine
        else []
    )
    for warning in stale + found.warnings:
        note(f"Warning: {warning}")


@app.command()
def selftest(
    fake_gpus: FakeGpus = 0, group_address: GroupAddress = None, output: Output = Format.TABLE
) -> None:
    """Start workloads, and check what they can see. Needs no server."""
    from gpuaas.agent.discovery import Discovery
    from gpuaas.agent.selftest import Check, selftest

    machine = asyncio.run(Discovery(_state_dir(None), fake_gpus=fake_gpus).scan())
    checks = [Check(f"{vendor} discovery", "failed", cause) for vendor, cause in machine.stale.items()]
    checks += asyncio.run(selftest(machine.gpus, group_address))
    show_all(checks, output, columns("name", "result", "detail"))
    if failed := [check.name for check in checks if check.result == "failed"]:
        raise Problem(f"These checks failed: {', '.join(failed)}.")
