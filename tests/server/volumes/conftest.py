import asyncio
from pathlib import Path

import pytest

from tests.agent.drivers.machine import private_machine
from tests.rigs.components import require_programs
from tests.rigs.network import libc
from tests.rigs.processes import Shell
from tests.rigs.tenants_files import AgentProcess

MNT_DETACH = 2


@pytest.fixture
def scratch():
    require_programs("bwrap", "setpriv")
    with private_machine() as scratch:
        # Sandboxes then have no way out, which nothing here needs.
        Path("/dev/net/tun").unlink()
        yield scratch
        for line in Path("/proc/thread-self/mounts").read_text().splitlines():
            if (place := line.split()[1]).startswith(f"{scratch}/"):
                libc("umount2", place.encode(), MNT_DETACH)


@pytest.fixture
async def new_agent(scratch, cloud):
    agents = []

    async def start(name="real", *, ordinary=False, labels=None, disk_mib=None):
        agents.append(agent := AgentProcess(cloud, name, scratch / name, ordinary))
        await agent.join(labels or {}, disk_mib)
        await agent.start()
        return agent

    yield start
    await asyncio.gather(*(agent.stop() for agent in agents))


@pytest.fixture(params=[False, True], ids=["root", "ordinary"])
async def agent(request, new_agent):
    return await new_agent(ordinary=request.param)


@pytest.fixture
def gpuaas(cloud, tmp_path):
    """The installed command, run by alice unless `who` says otherwise."""
    shell = Shell(tmp_path)

    async def run(*words, who=cloud.alice, **options):
        env = {"GPUAAS_URL": cloud.url, "GPUAAS_TOKEN": who.token}
        return await asyncio.to_thread(shell.run, *words, env=env, **options)

    yield run
    shell.close()
