import os
from pathlib import Path

import pytest

from tests.agent.drivers.machine import mount, open_python_to_everyone, private_machine, terminals
from tests.agent.drivers.rig import ORDINARY_UID, Agent, processes_in
from tests.rigs import libvirt
from tests.rigs.components import ROOT, require_programs
from tests.rigs.network import private_lan
from tests.rigs.registry import registry_and_podman


@pytest.fixture
def lan():
    with private_lan() as lan:
        yield lan


@pytest.fixture
def scratch(lan):
    require_programs("bwrap", "slirp4netns", "nsenter", "setpriv")
    with private_machine() as scratch:
        yield scratch


@pytest.fixture
def registry(scratch):
    with registry_and_podman(scratch) as registry:
        yield registry


@pytest.fixture
def slice_dir(scratch, quick_guest):
    with libvirt.libvirtd(scratch, quick_guest) as folder:
        yield folder
        assert {each.name for each in folder.glob("*")} <= {"images", "snapshots"}


@pytest.fixture
def own_accounts(scratch):
    """With the private /etc, no account that a test makes, and none of its files, is this machine's."""
    require_programs("useradd", "userdel")
    for folder in ("/home", "/run", "/var/spool", "/var/mail", "/var/tmp", "/var/log", "/mnt"):
        if not ROOT.is_relative_to(folder):
            mount("tmpfs", folder, "tmpfs", options="mode=1777" if folder == "/var/tmp" else "mode=755")
    terminals()


@pytest.fixture
def new_agent(scratch):
    """Starts agents, by default on one folder. Afterwards it ends their workloads and looks for leftovers."""
    agents = []

    def start(*, ordinary=False, name="state", **options):
        closed = scratch / f"a closed 'folder' for {name} {'with a long name ' * 6}"
        if not closed.exists():
            closed.mkdir(mode=0o700)
            if ordinary:
                os.chown(closed, ORDINARY_UID, ORDINARY_UID)
                open_python_to_everyone()
                if Path("/dev/net/tun").exists():
                    Path("/dev/net/tun").chmod(0o666 if options.pop("tun", True) else 0o600)
        agents.append(Agent(closed / "sandboxes", ordinary=ordinary, **options))
        return agents[-1]

    yield start
    for agent in {agent.state_dir: agent for agent in agents}.values():
        if agent.process.poll() is not None:
            agent = Agent(agent.state_dir, ordinary=agent.ordinary, env=agent.env)
        for workload in agent.recover().values():
            workload.ask("clean")
            workload.ask("forget")
        agent.close()
        assert not list((agent.state_dir / "cells").iterdir())
    assert not processes_in(scratch)


@pytest.fixture(params=[False, True], ids=["root", "ordinary"])
def ordinary(request):
    return request.param


@pytest.fixture
def agent(new_agent, ordinary):
    return new_agent(ordinary=ordinary)


@pytest.fixture
def root_agent(new_agent):
    return new_agent()
