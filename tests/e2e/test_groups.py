"""The installed programs, with two agents in network namespaces that the test made."""

import pytest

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


def test_each_agent_reports_the_address_that_the_other_reaches_it_at(client):
    assert {node.name: node.group_address for node in client.admin.nodes.list()} == {
        "local": NODE,
        "second": PEER,
    }
