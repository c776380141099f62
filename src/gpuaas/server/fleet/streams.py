"""Gets a stream from a node to the replica that asked for it.

The node dials whichever gateway its address leads to. If that is another replica, the gateway parks the stream,
and writes its own address on the task. The asker then dials it there, with a certificate that only replicas have.
So only gateways listen, and there is no list of replicas to keep.
"""

import asyncio
import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field

import msgspec
import structlog
from websockets import ConnectionClosed, WebSocketException
from websockets.asyncio.client import connect
from websockets.asyncio.connection import Connection

from gpuaas.server.fleet import node_tasks
from gpuaas.server.fleet.authority import Authority
from gpuaas.server.kit.db import Database
from gpuaas.server.kit.errors import Conflict, Unavailable
from gpuaas.wire import protocol
from gpuaas.wire.lifetimes import first_to_end
from gpuaas.wire.names import is_id
from gpuaas.wire.streams import GO, Answer, StreamRequest
from gpuaas.wire.tasks import OpenStream

log = structlog.get_logger()
Stream = Connection
OPENING_SECONDS = 15


@dataclass
class _Wanted:
    node_id: str
    stream: Stream | None = None


@dataclass
class Switchboard:
    """This process's streams that have only one end so far, by id."""

    wanted: dict[str, _Wanted] = field(default_factory=dict)
    parked: dict[str, asyncio.Future[Stream]] = field(default_factory=dict)


@asynccontextmanager
async def open_stream(db: Database, node_id: str, request: StreamRequest) -> AsyncIterator[Stream]:
    """Raises Conflict if the node declines, and Unavailable if it does not answer. Hold no transaction."""
    async with AsyncExitStack() as stack:
        try:
            async with asyncio.timeout(OPENING_SECONDS):
                stream = await _call(db, node_id, request)
                stack.push_async_callback(_hang_up, stream)
                await stream.send(GO)
                answer = msgspec.msgpack.decode(await stream.recv(decode=False), type=Answer)
        except (OSError, WebSocketException) as error:
            log.warning("no stream from the node", node_id=node_id, error=repr(error))
            raise Unavailable("The node does not answer. Try again in a moment.") from None
        if answer.code:
            raise Conflict(answer.code, answer.message)
        yield stream


async def _call(db: Database, node_id: str, request: StreamRequest) -> Stream:
    task, wanted = OpenStream(str(uuid.uuid4()), request), _Wanted(node_id)
    switchboard = db.process[Switchboard]
    switchboard.wanted[task.id] = wanted
    try:
        with db.process.signals.watch(_topic(task.id)) as dialled:
            async with db.transaction() as tx:
                # It is of no use after a crash of the database.
                tx.write("SET LOCAL synchronous_commit = off")
                node_tasks.send(tx, node_id, task)
            while True:
                await dialled.wait()
                dialled.clear()
                address = None if wanted.stream else await node_tasks.parked_at(db, node_id, task.id)
                if wanted.stream:
                    return wanted.stream
                if address:
                    return await _fetch(db, address, task.id)
                if db.process.signals.closing:
                    raise ConnectionAbortedError
    except BaseException:
        if wanted.stream:
            wanted.stream.transport.abort()
        await _settle(db, node_id, task.id)
        raise
    finally:
        del switchboard.wanted[task.id]


async def _fetch(db: Database, address: str, stream_id: str) -> Stream:
    stream = await connect(
        f"wss://{address}/relay/{stream_id}",
        ssl=db.process[Authority].replica_context,
        server_hostname=protocol.SERVER_NAME,
        proxy=None,
        compression=None,
        ping_interval=None,
        close_timeout=2,
        max_size=protocol.MAX_FRAME_BYTES,
    )
    _notice_death(stream)
    return stream


async def take_from_node(db: Database, node_id: str, stream_id: str, stream: Stream) -> None:
    """Until the stream ends."""
    _notice_death(stream)
    wanted = db.process[Switchboard].wanted.get(stream_id)
    if wanted and wanted.node_id == node_id and not wanted.stream:
        wanted.stream = stream
        db.process.signals.wake(_topic(stream_id))
        await _settle(db, node_id, stream_id)
        await stream.wait_closed()
    elif is_id(stream_id) and (asker := await _park(db, node_id, stream_id, stream)):
        try:
            await first_to_end(_copy(stream, asker), _copy(asker, stream))
        finally:
            await asyncio.gather(_hang_up(asker), _hang_up(stream))


async def take_from_replica(db: Database, stream_id: str, asker: Stream) -> None:
    _notice_death(asker)
    if (parked := db.process[Switchboard].parked.get(stream_id)) and not parked.done():
        parked.set_result(asker)
        await asker.wait_closed()


async def _park(db: Database, node_id: str, stream_id: str, stream: Stream) -> Stream | None:
    parked = db.process[Switchboard].parked
    if stream_id in parked:
        return None
    host, port = stream.local_address[:2]
    address = db.process.settings.relay_address or (f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    parked[stream_id] = asyncio.get_running_loop().create_future()
    try:
        async with db.transaction() as tx:
            if not await node_tasks.park(tx, node_id, stream_id, address):
                return None
            tx.signal(_topic(stream_id))
        try:
            return await asyncio.wait_for(parked[stream_id], OPENING_SECONDS)
        finally:
            await _settle(db, node_id, stream_id)
    finally:
        del parked[stream_id]


async def _copy(source: Stream, sink: Stream) -> None:
    async for frame in source:
        await sink.send(frame)


async def _hang_up(stream: Stream) -> None:
    """The other end's goodbye comes behind whatever it had sent, so that must be read past."""

    async def discard() -> None:
        with suppress(ConnectionClosed):
            async for _ in stream:
                pass

    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(OPENING_SECONDS):
                await asyncio.gather(stream.close(), discard())
    finally:
        stream.transport.abort()


async def _settle(db: Database, node_id: str, stream_id: str) -> None:
    async with db.transaction() as tx:
        tx.write("SET LOCAL synchronous_commit = off")
        node_tasks.settle(tx, node_id, stream_id, OpenStream)


def _notice_death(stream: Stream) -> None:
    """By TCP's probes, within a minute. Unlike a ping's answer, they do not wait behind unread data."""
    raw = stream.transport.get_extra_info("socket")
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3)):
        raw.setsockopt(socket.IPPROTO_TCP, option, value)


def _topic(stream_id: str) -> str:
    return f"stream:{stream_id}"
