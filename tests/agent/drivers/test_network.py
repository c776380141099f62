"""What a workload can reach. Every address here is in a namespace that the test made."""

import contextlib
import json
import socket
import subprocess
from pathlib import Path

import pytest

from gpuaas.agent.drivers.sandbox import firewall, open_sandbox_driver
from tests.agent.drivers.machine import SYSTEM_FOLDER, mount
from tests.agent.drivers.rig import make_spec, shared_file, until
from tests.rigs.components import require_programs
from tests.rigs.network import NODE, NODE_V6, PEER, PEER_V6, dns_server, inside, ip, tcp_listener, udp_server

PYTHON = "/usr/bin/python3"
GATEWAY = str(firewall.SUBNET[2])

PROBE = """
import json, socket, sys, time

def reaches(protocol, address, port, device=None):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.socket(family, socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM) as client:
        client.settimeout(10)
        if device:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
        try:
            client.connect((address, port))
            return protocol == "tcp" or bool(client.send(b"hello") and client.recv(5))
        except OSError:
            return False

if sys.argv[2:]:
    while not open(sys.argv[2]).read():
        time.sleep(0.005)
print(json.dumps([target for target in json.loads(sys.argv[1]) if reaches(*target)]))
"""


@pytest.fixture(autouse=True)
def _python():
    require_programs(PYTHON)


def probe(targets, *once_written):
    return [PYTHON, "-S", "-c", PROBE, json.dumps(targets), *once_written]


def reached_from_the_node(targets):
    return json.loads(subprocess.check_output(probe(targets)))


@pytest.fixture
def on_peer(lan):
    with contextlib.ExitStack() as stack:
        with lan.on_peer():
            tcp, udp = stack.enter_context(tcp_listener()), stack.enter_context(udp_server())
        yield [["tcp", PEER, tcp], ["udp", PEER, udp]]


def test_other_hosts_are_in_reach_and_the_node_is_not(agent, on_peer):
    ip("route add local 198.51.100.0/24 dev lo")
    with tcp_listener() as tcp, udp_server() as udp:
        addresses = [NODE, NODE_V6, f"::ffff:{NODE}", "127.0.0.1", "::1", "0.0.0.0", "198.51.100.77"]
        on_node = [["udp", NODE, udp], *(["tcp", address, tcp] for address in addresses)]
        detours = [["tcp", address, tcp] for address in (GATEWAY, str(firewall.RESOLVER))]
        detours += [["tcp", NODE, tcp, "eth0"], ["udp", NODE, udp, "eth0"]]
        allowed = [*on_peer, [*on_peer[0], "eth0"]]

        assert reached_from_the_node(on_node) == on_node
        assert json.loads(agent.run(probe(allowed + on_node + detours))) == allowed


def test_link_local_addresses_are_out_of_reach(agent, lan, on_peer):
    with lan.on_peer():
        ip("address add 169.254.77.7/32 dev lan", "address add 203.0.113.7/32 dev lan")
    link_local, routed = (["tcp", address, on_peer[0][2]] for address in ("169.254.77.7", "203.0.113.7"))

    assert reached_from_the_node([link_local, routed]) == [link_local, routed]
    assert json.loads(agent.run(probe([link_local, [*link_local, "eth0"], routed]))) == [routed]


@pytest.mark.parametrize("restart", [False, True], ids=["same agent", "next agent"])
def test_an_address_that_the_node_gains_later_is_out_of_reach(new_agent, ordinary, on_peer, restart):
    agent = new_agent(ordinary=ordinary)
    with tcp_listener() as port:
        gained = [["tcp", "192.0.2.11", port], ["tcp", "192.0.2.13", port]]
        running = agent.start(probe(on_peer + gained, "/dev/go"), [shared_file("go")])
        if restart:
            agent.kill()
        ip("address add 192.0.2.11/24 dev lan")
        if restart:
            agent = new_agent(ordinary=ordinary)
            running = agent.recover()[running.id]
        ip("address add 192.0.2.13/24 dev lan")

        assert reached_from_the_node(gained) == gained
        assert json.loads(agent.run(probe(on_peer + gained))) == on_peer
        Path("/dev/go").write_text("go")
        assert json.loads(running.finish()[1]) == on_peer


def test_a_node_with_a_thousand_addresses_is_still_fenced(root_agent, on_peer):
    ip(*(f"address add 10.9.{n // 100}.{n % 100 * 2}/32 dev lo" for n in range(1000)))
    with tcp_listener() as port:
        last = [["tcp", "10.9.9.198", port]]

        assert reached_from_the_node(last) == last
        assert json.loads(root_agent.run(probe(on_peer + last))) == on_peer


def test_the_network_outlives_the_agent(agent, on_peer):
    workload = agent.start(probe(on_peer, "/dev/go"), [shared_file("go")])
    agent.kill()

    Path("/dev/go").write_text("go")

    assert json.loads(until(workload.output.read_text)) == on_peer


def test_a_workloads_ports_are_closed_to_other_workloads_and_to_the_node(agent):
    own = [["tcp", address, 8000] for address in ("127.0.0.1", str(firewall.SANDBOX_ADDRESS))]
    listen = (
        "import socket, subprocess, sys; s = socket.create_server(('', 8000)); subprocess.run(sys.argv[1:])"
    )
    server = agent.start([PYTHON, "-c", f"{listen}; s.accept(); s.accept(); s.accept()", *probe(own)])
    server.until_it_prints("\n")

    assert json.loads(server.output.read_text()) == own
    assert json.loads(agent.run(probe([*own, ["tcp", NODE, 8000], ["tcp", GATEWAY, 8000]]))) == []
    assert reached_from_the_node([["tcp", "127.0.0.1", 8000], ["tcp", NODE, 8000]]) == []


def test_a_workload_cannot_take_its_filter_down(agent):
    script = """if True:
        import errno, socket, struct, sys
        netfilter = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 12)
        netfilter.send(bytes.fromhex(sys.argv[1]))
        print(errno.errorcode.get(-struct.unpack_from("i", netfilter.recv(4096), 16)[0], "replaced"))
    """
    command = [PYTHON, "-c", script, firewall.ruleset([]).hex()]

    assert agent.run(command) == "EPERM\n"
    with inside():
        assert subprocess.check_output(command, text=True) == "replaced\n"


def test_other_hosts_are_out_of_reach_over_ipv6(agent, lan, on_peer):
    with lan.on_peer():
        ip("address add fe80::20/64 dev lan nodad")
    port = on_peer[0][2]
    routed, link_local = ["tcp", PEER_V6, port], ["tcp", "fe80::20", port]

    assert len(reached_from_the_node([routed, [*link_local, "lan"]])) == 2
    assert json.loads(agent.run(probe([routed, [*link_local, "eth0"], *on_peer]))) == on_peer


def test_the_nodes_unix_sockets_are_out_of_reach(new_agent, ordinary, scratch):
    script = """if True:
        import socket, sys
        for name in sys.argv[1:]:
            print(socket.socket(socket.AF_UNIX).connect_ex(name.replace("@", "\\0")) == 0)
    """
    data = SYSTEM_FOLDER / "data"
    data.mkdir()
    names = ["@gpuaas-test", str(data / "socket"), str(scratch / "socket")]
    command = [PYTHON, "-c", script, *names]
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.enter_context(socket.create_server(name.replace("@", "\0"), family=socket.AF_UNIX))
        for name in names[1:]:
            Path(name).chmod(0o777)

        assert subprocess.check_output(command, text=True).split() == ["True"] * 3
        assert new_agent(ordinary=ordinary, hidden=[data]).run(command).split() == ["False"] * 3


@pytest.mark.parametrize("linked", [False, True], ids=["plain file", "link into run"])
def test_names_resolve_through_the_nodes_resolver(new_agent, ordinary, linked):
    if linked:
        mount("tmpfs", "/run", "tmpfs", options="mode=755")
        Path("/run/systemd/resolve").mkdir(parents=True)
        Path("/etc/resolv.conf").unlink()
        Path("/etc/resolv.conf").symlink_to("../run/systemd/resolve/stub-resolv.conf")
    Path("/etc/resolv.conf").write_text("nameserver 127.0.0.53\nsearch example.test\n")

    with dns_server("127.0.0.53", resolves_to=PEER):
        output = new_agent(ordinary=ordinary).run("getent ahostsv4 peer")

    assert output.split()[:3] == [PEER, "STREAM", "peer.example.test"]


def test_tls_roots_are_the_nodes(root_agent):
    count = [PYTHON, "-c", "import ssl; print(ssl.create_default_context().cert_store_stats())"]

    assert root_agent.run(count) == subprocess.check_output(count, text=True, env={})


def test_without_a_usable_tun_device_there_is_no_network_and_the_node_says_so(new_agent, on_peer):
    agent = new_agent(ordinary=True, tun=False)

    assert not agent.fences["outbound_network"]["enforced"]
    assert "/dev/net/tun" in agent.fences["outbound_network"]["detail"]
    with tcp_listener() as port:
        assert json.loads(agent.run(probe([*on_peer, ["tcp", "127.0.0.1", port]]))) == []


async def test_without_a_filter_there_is_no_network_and_the_node_says_so(scratch, on_peer, monkeypatch):
    # As on a kernel that lacks one of the nftables modules.
    real = firewall.ruleset
    monkeypatch.setattr(firewall, "ruleset", lambda own: real(own).replace(b"reject", b"absent"))
    driver = await open_sandbox_driver(scratch / "state")

    workload = await driver.start(make_spec(probe(on_peer)), [])
    await workload.wait()
    output = workload.output.read_text()
    await workload.clean()
    await driver.close()

    [lacking] = [fence for fence in driver.fences if fence.name == "outbound_network"]
    assert not lacking.enforced and "nftables" in lacking.detail
    assert json.loads(output) == []
