"""The IPv4 destinations that this node delivers to itself: its `local` routing table.

That table also has what a list of interface addresses lacks: broadcast addresses, and whole local prefixes.
"""

import errno
import socket
import struct
from ipaddress import IPv4Network

from gpuaas.agent.drivers.sandbox import netlink

_SOL_NETLINK = 270
_NETLINK_GET_STRICT_CHK = 12
_RTMGRP_IPV4_ROUTE = 0x40
_RTM_GETROUTE = 26
_RT_TABLE_LOCAL = 255
_RTA_DST = 1
_ROUTE = struct.Struct("BB2xB7x")


def own_networks() -> frozenset[IPv4Network]:
    found: set[IPv4Network] = set()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        # Without this, the kernel ignores the table that is asked for.
        kernel.setsockopt(_SOL_NETLINK, _NETLINK_GET_STRICT_CHK, 1)
        query = _ROUTE.pack(socket.AF_INET, 0, _RT_TABLE_LOCAL)
        kernel.send(netlink.message(_RTM_GETROUTE, netlink.DUMP, query))
        while True:
            for kind, body in netlink.messages(kernel.recv(65536)):
                if kind in (netlink.DONE, netlink.ERROR):
                    code = -struct.unpack_from("i", body)[0]
                    if code not in (0, errno.ENOENT):
                        raise OSError(code, "Could not list the node's addresses")
                    return frozenset(found)
                _, prefix_length, _ = _ROUTE.unpack_from(body)
                destination = netlink.attributes(body[_ROUTE.size :]).get(_RTA_DST, bytes(4))
                found.add(IPv4Network((destination, prefix_length)))


def subscribe() -> socket.socket:
    """A socket that becomes readable when `own_networks` may have changed."""
    changes = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE)
    changes.bind((0, _RTMGRP_IPV4_ROUTE))
    return changes


def drain(changes: socket.socket) -> bool:
    """Whether there was any news."""
    news = False
    while True:
        try:
            changes.recv(1)
        except BlockingIOError:
            return news
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
        news = True
