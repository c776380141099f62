"""Groups between two drivers, each in a network namespace that the test made. RDMA devices are stand-ins."""

import json
import os
import resource
import socket
from pathlib import Path

import pytest

from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.sandbox import firewall, group, underlay
from gpuaas.wire.problem import Problem
from gpuaas.wire.workloads import GroupNetwork
from tests.agent.drivers.machine import device
from tests.agent.drivers.test_network import PYTHON, probe
from tests.rigs import all_reduce
from tests.rigs.components import require_programs
from tests.rigs.network import NODE, PEER, ip, tcp_listener, udp_server

ALL_REDUCE = [PYTHON, "-S", "-c", Path(all_reduce.__file__).read_text()]
LISTEN = [
    *(PYTHON, "-S", "-u", "-c"),
    "import socket, time; s = socket.create_server(('', 7000)); print('ready'); time.sleep(600)",
]
LEADER, SECOND = (str(group.address(rank)) for rank in range(2))


def member(rank, vni=7, nodes=(NODE, PEER)):
    return GroupNetwork(vni=vni, rank=rank, node_addresses=list(nodes))


def tunnel_is_open():
    return f":{group.PORT:04X} " in Path("/proc/thread-self/net/udp").read_text()


def visit(workload, script):
    return workload.ask("visit", script, None)[0]


@pytest.fixture
def nodes(new_agent, lan):
    require_programs(PYTHON)
    with lan.on_peer():
        ip(f"route add default via {NODE}")
        second = new_agent(name="second")
    return new_agent(), second


def test_members_all_reduce_at_the_underlays_mtu_and_leave_nothing(nodes, lan):
    ip("link set lan mtu 9000")
    with lan.on_peer():
        ip("link set lan mtu 9000")
    assert [node.ask("groups", None) for node in nodes] == [[NODE, None], [PEER, None]]

    first = nodes[0].start(ALL_REDUCE, group=member(0))
    link = "import socket as s; c = s.socket(type=2); c.connect(('rank-1', 1)); print(c.getsockopt(0, 14))"
    assert visit(first, f'{PYTHON} -S -c "{link}"') == "8950\n"
    assert tunnel_is_open() and group.INTERFACE not in dict(socket.if_nameindex()).values()
    second = nodes[1].start(ALL_REDUCE, group=member(1))

    assert [each.finish()[1] for each in (second, first)] == ["rank 1 of 2: sum 3\n", "rank 0 of 2: sum 3\n"]
    assert not tunnel_is_open()


def test_only_members_reach_a_member_and_their_other_fences_stay(nodes, lan):
    for vni, command in ((7, LISTEN), (8, None)):
        leader = nodes[0].start(command, group=member(0, vni))
        if command:
            leader.until_it_prints("ready")
    in_group = [["tcp", LEADER, 7000], ["tcp", LEADER, 7000, group.INTERFACE]]

    with tcp_listener() as tcp, udp_server() as udp:
        with lan.on_peer(), tcp_listener() as own:
            outbound = [["tcp", NODE, tcp], ["udp", NODE, udp]]
            targets = [*in_group, *outbound, ["tcp", PEER, own]]

            assert json.loads(nodes[1].run(probe(targets), group=member(1, 7))) == [*in_group, *outbound]
            assert json.loads(nodes[1].run(probe(targets), group=member(1, 8))) == outbound
        assert json.loads(nodes[1].run(probe([in_group[0], *outbound]))) == outbound


def test_no_workload_can_send_to_the_port_of_the_tunnels(root_agent, lan):
    with lan.on_peer(), udp_server(port=group.PORT), udp_server() as other:
        targets = [["udp", PEER, group.PORT], ["udp", PEER, other]]

        for net in (None, member(0)):
            assert json.loads(root_agent.run(probe(targets), group=net)) == targets[1:]


def test_a_group_outlives_its_agent_and_the_next_one_removes_it(nodes, new_agent):
    leader = nodes[0].start(ALL_REDUCE, group=member(0))
    nodes[0].kill()
    leader = new_agent().recover()[leader.id]
    # As a proxied connection might, this keeps the namespace from going by itself.
    namespace = os.open(f"/proc/{leader.supervisor().pid}/ns/net", os.O_RDONLY)

    assert nodes[1].run(ALL_REDUCE, group=member(1)) == "rank 1 of 2: sum 3\n"
    assert leader.finish()[1] == "rank 0 of 2: sum 3\n"
    assert not tunnel_is_open()
    os.close(namespace)


def test_members_and_their_shells_get_rdma_devices_locked_memory_and_variables(new_agent):
    for name, mode, gid in (("uverbs0", 0o660, 4242), ("rdma_cm", 0o666, 0), ("umad0", 0o600, 0)):
        device(f"/dev/infiniband/{name}", mode=mode, gid=gid)
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (65536, hard))
    try:
        agent = new_agent()
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (soft, hard))
    script = """
        ulimit -l; for file in /dev/infiniband/*; do [ -w $file ] && echo $file; done
        echo $GPUAAS_GROUP_RANK $GPUAAS_GROUP_SIZE $GPUAAS_GROUP_LEADER ${GPUAAS_GROUP_ADDRESSES##*,}
        echo $PET_NODE_RANK $PET_NNODES $PET_NPROC_PER_NODE $PET_MASTER_ADDR $PET_MASTER_PORT
        echo $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $(getent ahostsv4 test | head -1)
    """
    largest = member(1, nodes=[PEER, NODE, *(f"10.0.{n // 250}.{n % 250 + 1}" for n in range(1022))])
    env = {"GPUAAS_GROUP_RANK": "9", "MASTER_PORT": "1234", "GLOO_SOCKET_IFNAME": "lo"}

    output = agent.run(script, group=largest, env=env)

    memlock, *rest = output.splitlines()
    assert memlock in ("unlimited", str(hard // 1024)) and memlock != "64"
    assert rest == [
        "/dev/infiniband/rdma_cm",
        "/dev/infiniband/uverbs0",
        f"1 1024 {LEADER} 198.19.244.0",
        f"1 1024 1 {LEADER} 1234",
        f"group0 lo {SECOND} STREAM rank-1",
    ]
    assert visit(agent.start(None, group=largest, env=env), script) == output
    assert agent.run(script).split() == ["64", str(firewall.SANDBOX_ADDRESS), "STREAM", "test"]


def test_a_network_that_cannot_be_joined_fails_the_start_with_the_cause(root_agent):
    def refusal(net):
        with pytest.raises(StartFailed) as failure:
            root_agent.start(None, group=net)
        assert failure.value.reason_code == "group_network_failed"
        return failure.value.reason

    with udp_server(port=group.PORT):
        assert f"UDP port {group.PORT}" in refusal(member(0))
    root_agent.start(None, group=member(0))
    ip("route del default")

    assert "VNI 7 is in use" in refusal(member(0))
    assert "no route" in refusal(member(0, 8, [NODE, "198.51.100.1"]))
    assert "IPv4" in refusal(member(0, 8, [NODE, "simulated"]))
    assert "one group address" in refusal(member(0, 8, [NODE, NODE]))
    assert "out of range" in refusal(member(2, 8))


def test_an_ordinary_users_agent_says_why_it_joins_no_group(new_agent):
    agent = new_agent(ordinary=True)

    assert agent.ask("groups", None) == [None, "Groups need an agent that runs as root."]
    with pytest.raises(StartFailed, match="as root"):
        agent.start(None, group=member(0))


async def test_the_group_address_is_the_given_one_the_servers_route_or_the_default_route(lan):
    ip("address add 198.51.100.1/24 dev lan")

    assert underlay.checked("198.51.100.1") == "198.51.100.1"
    for bad in ("127.0.0.1", "0.0.0.0", PEER, "node1"):
        with pytest.raises(Problem, match=bad):
            underlay.checked(bad)
    assert await underlay.default_address("198.51.100.2:8443") == "198.51.100.1"
    assert await underlay.default_address("127.0.0.1:8443") == NODE
    ip("route del default")
    assert await underlay.default_address("127.0.0.1:8443") is None
