"""The node's own network, which carries its groups' packets. Connecting a UDP socket sends nothing."""

import asyncio
import contextlib
import socket
from collections.abc import Iterable
from ipaddress import AddressValueError, IPv4Address
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from gpuaas.agent.drivers.sandbox import group
from gpuaas.wire.problem import Problem

_IP_MTU = 14
_ETHERNET_MTU = 1500
_LOOKUP_SECONDS = 2


def checked(given: str) -> str:
    try:
        address = IPv4Address(given)
    except AddressValueError:
        raise Problem(f"The group address {given!r} is not an IPv4 address, such as 10.0.0.5.") from None
    if address.is_loopback or not any(given in addresses for addresses in _by_interface().values()):
        raise Problem(
            f"Other nodes cannot reach this one at {given}. Give an address of one of its networks."
        )
    return given


async def default_address(server: str | None) -> str | None:
    """The one from which the server is reached, or else that of the default route."""
    with contextlib.suppress(OSError, ValueError):
        if server:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                found = await asyncio.get_running_loop().getaddrinfo(
                    urlsplit(f"//{server}").hostname, group.PORT, family=socket.AF_INET
                )
            with socket.socket(type=socket.SOCK_DGRAM) as probe:
                probe.connect(found[0][4])
                if not (source := IPv4Address(probe.getsockname()[0])).is_loopback:
                    return str(source)
    routes = [line.split() for line in Path("/proc/thread-self/net/route").read_text().splitlines()[1:]]
    defaults = sorted((int(metric), name) for name, *_, metric, mask, _, _, _ in routes if not int(mask, 16))
    own = _by_interface()
    return next((address for _, name in defaults if name != "lo" for address in own.get(name, ())), None)


def mtu(own: str, peers: Iterable[str]) -> int:
    """The smallest on the routes to the peers. Raises OSError if one has no route."""
    sizes = []
    for peer in peers:
        with socket.socket(type=socket.SOCK_DGRAM) as probe:
            try:
                probe.bind((own, 0))
                probe.connect((peer, group.PORT))
            except OSError as error:
                raise OSError(f"it has no route from {own} to {peer} ({error.strerror})") from None
            sizes.append(probe.getsockopt(socket.IPPROTO_IP, _IP_MTU))
    return min(sizes, default=_ETHERNET_MTU)


def _by_interface() -> dict[str, list[str]]:
    return {
        name: [each.address for each in addresses if each.family == socket.AF_INET]
        for name, addresses in psutil.net_if_addrs().items()
    }
