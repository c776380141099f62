"""Where a tenant's webhook may point: at the public internet, and at the ranges that the operator allows."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from urllib.parse import urlsplit

from gpuaas.server.kit.errors import Invalid

Address = IPv4Address | IPv6Address
Networks = Sequence[IPv4Network | IPv6Network]
NOT_ALLOWED = "is not a public address. Use one, or ask the operator to allow its range"

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Protocol assignments, which older Pythons call global, and the address at which Azure's hosts serve their guests.
_NOT_PUBLIC = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))
_AUTHORITY = re.compile(r"(([\w-]{1,63}\.)*[\w-]{1,63}\.?|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?")


@dataclass(frozen=True)
class Target:
    scheme: str
    host: str
    port: int
    authority: str
    path: str


def permitted(address: Address, allowed: Networks) -> bool:
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return any(address in network for network in allowed) or _public(address)


def _public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in n for n in _NOT_PUBLIC)
    if address in _NAT64:
        return _public(IPv4Address(address.packed[-4:]))
    return address in _GLOBAL_UNICAST and address.is_global and not address.sixtofour


def parse(url: str) -> Target:
    wrong = Invalid(
        "url: must be like https://host/path, in ASCII, without spaces, a user name or a fragment."
    )
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
        if "[" in parts.netloc:
            IPv6Address(host)
    except ValueError:
        raise wrong from None
    plain = re.fullmatch(r"[!-~]+", url) and "#" not in url and _AUTHORITY.fullmatch(parts.netloc)
    if not (plain and parts.scheme in ("http", "https")) or port == 0:
        raise wrong
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return Target(parts.scheme, host, port or (443 if parts.scheme == "https" else 80), parts.netloc, path)


def require_plausible(url: str, allowed: Networks) -> None:
    """Refuses early what can be told without a look-up. The check that counts is made on each delivery."""
    host = parse(url).host
    if (address := _literal(host.removesuffix("."))) and not permitted(address, allowed):
        raise Invalid(f"url: {host} {NOT_ALLOWED}.")


def _literal(host: str) -> Address | None:
    if host.rpartition(".")[2] == "localhost":
        return IPv4Address("127.0.0.1")
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError):
        # The resolver also takes 127.1, 0x7f000001 and the like for addresses.
        return IPv4Address(socket.inet_aton(host))
    return None
