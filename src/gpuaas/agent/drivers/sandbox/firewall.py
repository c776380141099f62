"""The nftables rules inside a sandbox's network namespace. In outline:

    chain output, chain forward { goto filter }
    chain filter { oif lo, or to a slice's guest: accept; not IPv4: goto refuse; RESOLVER port 53: accept
                   to its group, on that interface: accept; UDP to the groups' port, or BLOCKED: goto refuse }
    chain refuse { TCP: reject with tcp reset; drop }

Routes would not do, because a socket that is bound to a device ignores them. The rules go straight to the
kernel: `nft` is missing from many machines and from conda-forge, and each run of it waits for RCU.
The numbers are those of <linux/netfilter/nf_tables.h>.
"""

import os
import socket
import struct
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, collapse_addresses

from gpuaas.agent.drivers.sandbox import group, netlink
from gpuaas.agent.drivers.sandbox.netlink import attribute, nested

# From the range set aside for benchmarks, so that it hides no real network. The helper takes .2 and .3.
SUBNET = IPv4Network("198.19.255.0/24")
RESOLVER = SUBNET[3]
SANDBOX_ADDRESS = SUBNET[100]

GUEST_LINKS = ("vm0", "vm1")
"""In a slice's namespace, these lead to its guest. What the guest sends is forwarded, through the same rules."""

_ALWAYS_BLOCKED = (
    SUBNET,
    group.SUBNET,
    IPv4Network("0.0.0.0/8"),
    IPv4Network("127.0.0.0/8"),
    IPv4Network("169.254.0.0/16"),
    IPv4Network("224.0.0.0/3"),
    # Alibaba's and Azure's instance services, which are not link-local.
    IPv4Network("100.100.100.200/32"),
    IPv4Network("168.63.129.16/32"),
)

_TABLE = attribute(1, "gpuaas")
_SUBSYSTEM, _BATCH_BEGIN, _BATCH_END = 10, 16, 17
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE, _DELETE_RULES = 0, 3, 6, 8
_FAMILY_INET, _FAMILY_IPV4 = 1, 2
_HOOKS = {"forward": 2, "output": 3}
_META_INTERFACE, _META_INTERFACE_NAME, _META_FAMILY, _META_PROTOCOL = 5, 7, 15, 16
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_EQUAL, _NOT_EQUAL, _AT_MOST, _AT_LEAST = 0, 1, 3, 5
_DROP, _ACCEPT, _GOTO = 0, 1, -4
_REJECT_TCP_RESET = 1
_VERDICT_REGISTER, _REGISTER = 0, 1
_LOOPBACK_INDEX = struct.pack("I", 1)
_SO_SNDBUFFORCE = 32


def ruleset(own: Iterable[IPv4Network]) -> bytes:
    """One transaction that sets the rules up, or replaces them."""
    destination = _payload(_NETWORK_HEADER, offset=16, length=4)
    port = _payload(_TRANSPORT_HEADER, offset=2, length=2)
    accept, refuse = _verdict(_ACCEPT), _verdict(_GOTO, attribute(2, "refuse"))
    udp = _meta(_META_PROTOCOL) + _compare(_EQUAL, bytes([socket.IPPROTO_UDP]))
    boundary = struct.pack("!BBH", socket.AF_UNSPEC, 0, _SUBSYSTEM)
    steps = [
        netlink.message(_BATCH_BEGIN, 0, boundary),
        _command(_NEW_TABLE, netlink.CREATE),
        _command(_NEW_CHAIN, netlink.CREATE, attribute(3, "refuse")),
        _command(_NEW_CHAIN, netlink.CREATE, attribute(3, "filter")),
        *(_base_chain(name, hook) for name, hook in _HOOKS.items()),
        _command(_DELETE_RULES, 0),
        *(_rule(name, _verdict(_GOTO, attribute(2, "filter"))) for name in _HOOKS),
        *(_rule("filter", _leaving_by(link), accept) for link in GUEST_LINKS),
        _rule("filter", _meta(_META_INTERFACE), _compare(_EQUAL, _LOOPBACK_INDEX), accept),
        _rule("filter", _meta(_META_FAMILY), _compare(_NOT_EQUAL, bytes([_FAMILY_IPV4])), refuse),
        _rule("filter", destination, _between(RESOLVER, RESOLVER), port, _compare(_EQUAL, b"\0\x35"), accept),
        _rule(
            "filter",
            _leaving_by(group.INTERFACE),
            destination,
            _between(group.SUBNET[0], group.SUBNET[-1]),
            accept,
        ),
        # The helper would send it from the node's address, and another node would take it for a member's.
        _rule("filter", udp, port, _compare(_EQUAL, struct.pack("!H", group.PORT)), refuse),
        *(
            _rule("filter", destination, _between(network[0], network[-1]), refuse)
            for network in collapse_addresses([*_ALWAYS_BLOCKED, *own])
        ),
        _rule(
            "refuse",
            _meta(_META_PROTOCOL),
            _compare(_EQUAL, bytes([socket.IPPROTO_TCP])),
            _expression("reject", attribute(1, _REJECT_TCP_RESET)),
        ),
        _rule("refuse", _verdict(_DROP), flags=netlink.ACK),
        netlink.message(_BATCH_END, 0, boundary),
    ]
    return b"".join(steps)


def load(netfilter: socket.socket, rules: bytes) -> None:
    # A transaction is one datagram, and a node may have thousands of addresses.
    try:
        netfilter.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(rules))
    except PermissionError:
        netfilter.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(rules))
    netfilter.send(rules)
    # The kernel has answered by now, and any error comes before the last step's acknowledgement.
    code = -struct.unpack_from("i", netfilter.recv(4096, socket.MSG_DONTWAIT), 16)[0]
    if code:
        raise OSError(code, f"The kernel refused the nftables rules ({os.strerror(code)})")


def _command(kind: int, flags: int, *attributes: bytes) -> bytes:
    body = struct.pack("!BBH", _FAMILY_INET, 0, 0) + _TABLE + b"".join(attributes)
    return netlink.message(_SUBSYSTEM << 8 | kind, flags, body)


def _base_chain(name: str, hook: int) -> bytes:
    hooked = nested(4, attribute(1, hook), attribute(2, 0))
    return _command(_NEW_CHAIN, netlink.CREATE, attribute(3, name), hooked, attribute(7, "filter"))


def _leaving_by(interface: str) -> bytes:
    return _meta(_META_INTERFACE_NAME) + _compare(_EQUAL, interface.encode().ljust(16, b"\0"))


def _rule(chain: str, *expressions: bytes, flags: int = 0) -> bytes:
    flags |= netlink.CREATE | netlink.APPEND
    return _command(_NEW_RULE, flags, attribute(2, chain), nested(4, *expressions))


def _expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, attribute(1, name), nested(2, *attributes))


def _meta(key: int) -> bytes:
    return _expression("meta", attribute(1, _REGISTER), attribute(2, key))


def _payload(header: int, *, offset: int, length: int) -> bytes:
    where = (attribute(2, header), attribute(3, offset), attribute(4, length))
    return _expression("payload", attribute(1, _REGISTER), *where)


def _compare(operator: int, value: bytes) -> bytes:
    return _expression("cmp", attribute(1, _REGISTER), attribute(2, operator), nested(3, attribute(1, value)))


def _between(first: IPv4Address, last: IPv4Address) -> bytes:
    return _compare(_AT_LEAST, first.packed) + _compare(_AT_MOST, last.packed)


def _verdict(code: int, *target: bytes) -> bytes:
    verdict = nested(2, nested(2, attribute(1, code), *target))
    return _expression("immediate", attribute(1, _VERDICT_REGISTER), verdict)
