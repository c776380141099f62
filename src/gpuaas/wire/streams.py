"""Streams: WebSockets that a node dials when a task tells it to, so that nothing ever connects to a node.

The node dials `/stream` and sends the stream's id. The server says GO if someone is still waiting, and only then
does the node act. Its first frame after that is an `Answer`. What follows depends on the request: as a rule,
binary frames, of which an empty one ends that direction.
"""

from msgspec import Struct

GO = b"go"
END = b""
CHUNK_BYTES = 256 * 1024


class OpenPort(Struct, frozen=True, kw_only=True, tag="port"):
    """A TCP connection to the workload's own loopback address."""

    workload_id: str
    port: int


StreamRequest = OpenPort


class Answer(Struct, frozen=True):
    code: str | None = None
    """None if the node agrees."""
    message: str = ""
