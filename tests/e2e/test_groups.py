"""The installed programs, with two agents in network namespaces that the test made."""

from pathlib import Path

import httpx
import pytest

from gpuaas.wire.files import read_env_file
from tests.rigs import all_reduce
from tests.rigs.components import require_programs
from tests.rigs.network import NODE, PEER, private_lan
from tests.rigs.processes import until

PYTHON = "/usr/bin/python3"


@pytest.fixture
def lan():
    require_programs("slirp4netns", PYTHON)
    with private_lan() as lan:
        yield lan


@pytest.fixture
def client(lan, shell):
    shell.up("--fake-gpus", "1", "--agent-host", NODE)
    with shell.client() as client:
        second = client.admin.nodes.add("second", labels={"pool": "local"})
        state = ("--state-dir", shell.home / "second")
        server = second.agent_address.replace("127.0.0.1", NODE)
        with lan.on_peer():
            shell.run("agent", "join", "--server", server, "--token", second.join_token, *state)
            shell.start("agent", "run", "--fake-gpus", "1", *state)
        until(lambda: client.admin.nodes.get("second").free_gpus)
        yield client


def test_a_two_node_group_runs_an_all_reduce(client, shell):
    assert {node.group_address for node in client.admin.nodes.list()} == {NODE, PEER}
    variables = read_env_file(shell.data_dir / "admin.env")
    command = [PYTHON, "-S", "-c", Path(all_reduce.__file__).read_text()]

    reply = httpx.post(
        f"{variables['GPUAAS_URL']}/api/v1/allocation-groups",
        json={"sku": "local", "nodes": 2, "gpus": 2, "command": command},
        headers={"Authorization": f"Bearer {variables['GPUAAS_TOKEN']}"},
        trust_env=False,
    )

    assert reply.is_success, reply.text
    members = [member["id"] for member in reply.json()["members"]]
    until(lambda: all(client.allocations.get(each).status in ("released", "failed") for each in members))
    assert sorted(map(client.allocations.logs, members)) == [b"rank 0 of 2: sum 3\n", b"rank 1 of 2: sum 3\n"]
