"""Commands that run on a node."""

import asyncio
import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any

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
Slices = Annotated[bool, typer.Option("--slices", help="Also what virtual machines need.")]
RegistryCas = Annotated[
    list[str] | None,
    typer.Option("--registry-ca", metavar="HOST=FILE", help="Trust this CA for a registry. Can be repeated."),
]
RunOptions = Annotated[
    list[str] | None, typer.Argument(metavar="[-- OPTIONS]", help="For the service's `gpuaas agent run`.")
]


def _state_dir(given: Path | None) -> Path:
    default = Path("/var/lib" if os.geteuid() == 0 else default_data_dir().parent, "gpuaas-agent")
    return (given or default).expanduser().resolve()


@app.command()
def join(
    server: Annotated[str, typer.Option(metavar="HOST:PORT", help="The server's agent port.")],
    token: Annotated[str, typer.Option(envvar="GPUAAS_JOIN_TOKEN", help="From `gpuaas admin nodes add`.")],
    run_options: RunOptions = None,
    state_dir: StateDir = None,
    replace: Annotated[bool, typer.Option("--replace", help="Give up an earlier identity.")] = False,
    install: Annotated[
        bool,
        typer.Option("--install", help="Also install what the host lacks, and start the agent as a service."),
    ] = False,
    slices: Slices = False,
    registry_cas: RegistryCas = None,
) -> None:
    """Trade a one-time token for this node's certificate."""
    from gpuaas.agent import identity, service, systemd
    from gpuaas.wire.protocol import JoinToken

    folder, parsed = _state_dir(state_dir), JoinToken.parse(token)
    if install:
        # Before the token is spent.
        systemd.require_running()
        _service_options(folder, run_options)
        _prerequisites(slices, registry_cas, True, Format.TABLE)
    elif run_options or slices or registry_cas:
        raise Problem("--slices, --registry-ca and options after -- are for --install. Add that.")
    with service.sole_agent(folder):
        if identity.has_joined(folder) and not replace:
            raise Problem(
                f"A node has joined from {folder} already. Start it with `gpuaas agent run`, or add --replace."
            )
        me = asyncio.run(identity.join(folder, server, parsed))
    if install:
        note(f"Joined as node {me.node_id}.")
        service_(run_options, folder)
        return
    note(
        f"Joined as node {me.node_id}. Now run `gpuaas agent run{f' --state-dir {folder}' if state_dir else ''}`."
    )


def _prerequisites(slices: bool, registry_cas: list[str] | None, install: bool, output: Format) -> list[str]:
    """Gives the names of those that are not met."""
    from gpuaas.agent import prerequisites

    if install and os.geteuid():
        raise Problem("--install changes the host, so it needs root.")
    if odd := next((each for each in registry_cas or () if "=" not in each), None):
        raise Problem(f"--registry-ca takes HOST=FILE, and not {odd!r}.")
    registries = {host: Path(file) for host, _, file in (each.partition("=") for each in registry_cas or ())}
    tried: set[str] = set()
    while True:
        found = prerequisites.check(with_slices=slices, registries=registries)
        if not install or not (due := prerequisites.next_to_fix(found, tried)):
            break
        tried.add(due.name)
        note(f"+ {due.fix}")
        if not prerequisites.apply(due.fix or ""):
            note(f"The fix for {due.name} failed.")
    show_all(found, output, columns("name", "met", "needed_for", "fix"))
    return [each.name for each in found if not each.met]


@app.command()
def check(
    install: Annotated[bool, typer.Option("--install", help="Run the fixes that are commands.")] = False,
    slices: Slices = False,
    registry_cas: RegistryCas = None,
    output: Output = Format.TABLE,
) -> None:
    """What this host needs in order to be a node, and the fix for each thing that it lacks."""
    if unmet := _prerequisites(slices, registry_cas, install, output):
        raise Problem(f"These are not met: {', '.join(unmet)}.")


def _service_options(folder: Path, run_options: list[str] | None) -> list[str]:
    """A mistake in them is told now, and not by a service that never starts."""
    options = ["--state-dir", str(folder), *(run_options or ())]
    group: Any = typer.main.get_command(app)
    group.commands["run"].make_context("gpuaas agent run", [*options])
    return options


@app.command("service")
def service_(
    run_options: RunOptions = None,
    state_dir: StateDir = None,
    only_print: Annotated[bool, typer.Option("--print", help="Print the unit, and change nothing.")] = False,
) -> None:
    """Run the agent as a systemd service, now and at every boot."""
    from gpuaas.agent import identity, systemd

    options = _service_options(folder := _state_dir(state_dir), run_options)
    if only_print:
        print(systemd.unit(options), end="")
        return
    identity.load(folder)
    systemd.install(options)
    note(f"The agent runs as {systemd.NAME}.")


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
    bare_metal: Annotated[
        bool, typer.Option("--bare-metal", help="Let this machine only as a whole, through a Unix account.")
    ] = False,
    slice_dir: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For slices' disks. [default: /var/lib/libvirt/images/gpuaas]"),
    ] = None,
    emulate_slices: Annotated[
        bool,
        typer.Option(
            "--emulate-slices", help="Without KVM, which is slow and no fence. For trying them out."
        ),
    ] = False,
    gpu_check: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Loads a GPU in checks, in place of the memory test."),
    ] = None,
) -> None:
    """Serve the cloud that this node has joined. Workloads go on when it stops."""
    from gpuaas.agent import releases

    if releases.needs_launcher(folder := _state_dir(state_dir)):
        raise typer.Exit(releases.launch(folder))

    from gpuaas.agent import service
    from gpuaas.agent.chores import Restart
    from gpuaas.agent.drivers.shapes import ShapeOptions
    from gpuaas.agent.log_file import Copying
    from gpuaas.wire import logs
    from gpuaas.wire.lifetimes import run_until_signalled

    logs.configure("info", log_file, partial(Copying, state_dir=folder))
    shapes = ShapeOptions(
        bare_metal=bare_metal, slice_dir=slice_dir and slice_dir.resolve(), emulate_slices=emulate_slices
    )
    try:
        run_until_signalled(
            service.serve(folder, server, fake_gpus, hide or [], group_address, shapes, gpu_check)
        )
    except Restart:
        releases.start_afresh()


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
