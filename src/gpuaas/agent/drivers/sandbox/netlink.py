"""Netlink framing, as in netlink(7)."""

import struct
from collections.abc import Iterator

REQUEST = 0x1
ACK = 0x4
DUMP = 0x300
CREATE = 0x400
APPEND = 0x800

ERROR = 2
DONE = 3

_NESTED = 0x8000


def message(kind: int, flags: int, body: bytes) -> bytes:
    return struct.pack("IHHII", 16 + len(body), kind, REQUEST | flags, 0, 0) + body


def attribute(kind: int, value: bytes | str | int) -> bytes:
    """Numbers go in network order, as netfilter wants them."""
    if isinstance(value, str):
        value = value.encode() + b"\0"
    elif isinstance(value, int):
        value = struct.pack("!i", value)
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    return _records(data, "IH10x")


def attributes(data: bytes) -> dict[int, bytes]:
    return dict(_records(data, "HH"))


def _records(data: bytes, header: str) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(data):
        length, kind = struct.unpack_from(header, data, offset)
        yield kind, data[offset + struct.calcsize(header) : offset + length]
        offset += length + -length % 4
