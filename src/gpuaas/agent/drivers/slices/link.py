"""A guest's network. Its taps are moved into its companion's namespace, which routes them and filters them.

So a slice has a container's fence and no other neighbour: there is no bridge to sniff or to forge addresses on.
"""

import os
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from gpuaas.agent import commands
from gpuaas.agent.drivers.sandbox import firewall, group, namespaces
from gpuaas.agent.drivers.sandbox.processes import Process
from gpuaas.wire.workloads import WorkloadSpec

ADDRESS, GATEWAY = firewall.SUBNET[101], firewall.SUBNET[2]
_MTU = 65520
"""slirp4netns pays by the packet."""


@dataclass(frozen=True)
class Card:
    name: str
    """In the guest."""
    tap: str
    """While it is still in the node's namespace."""
    mac: str
    address: IPv4Address
    subnet: IPv4Network
    mtu: int


async def cards(spec: WorkloadSpec, companion: Process) -> list[Card]:
    assert spec.slice
    tap = f"gp{spec.id[-12:]}"
    found = [Card("eth0", f"{tap}a", spec.slice.slots[0].mac_address, ADDRESS, firewall.SUBNET, _MTU)]
    if spec.group:
        shown = (await _ip(companion, f"link show {group.INTERFACE}")).split()
        address, mtu = group.address(spec.group.rank), int(shown[shown.index("mtu") + 1])
        found.append(
            Card(group.INTERFACE, f"{tap}b", f"02:01:{address.packed.hex(':')}", address, group.SUBNET, mtu)
        )
    return found


async def plug_in(companion: Process, plugged: list[Card]) -> None:
    """While the guest is still paused."""
    settings = {"ip_forward": 1, "conf/eth0/proxy_arp": 1, "neigh/eth0/proxy_delay": 0}
    steps = []
    for card, link in zip(plugged, firewall.GUEST_LINKS, strict=False):
        await commands.call("ip", "link", "set", card.tap, "netns", str(companion.pid), "name", link)
        steps += [
            f"link set {link} mtu {card.mtu} up",
            f"route add {card.address} dev {link}",
            f"neighbour add {card.address} lladdr {card.mac} dev {link}",
        ]
        if card.name == group.INTERFACE:
            # The address stays on the interface, since the table of peers would go with it.
            steps.append(f"route del table local {card.address}")
        # A packet from any address but the guest's own fails the reverse path test.
        settings |= {f"conf/{link}/rp_filter": 1, f"conf/{link}/proxy_arp": 1, f"neigh/{link}/proxy_delay": 0}
    namespace = os.open(f"/proc/{companion.pid}/ns/net", os.O_RDONLY)
    try:
        if not companion.running():
            raise OSError("its companion has ended")
        with namespaces.inside(namespace):
            for name, value in {"conf/all/rp_filter": 0, **settings}.items():
                Path("/proc/sys/net/ipv4", name).write_text(str(value))
    finally:
        os.close(namespace)
    await _ip(companion, *steps)


async def _ip(companion: Process, *steps: str) -> str:
    enter = ("nsenter", f"--net=/proc/{companion.pid}/ns/net")
    return await commands.call(*enter, "ip", "-batch", "-", stdin="\n".join([*steps, ""]).encode())
