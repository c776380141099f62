"""Connections to apps. Each is a stream from the node, behind a socket, which is what HTTP libraries take."""

import asyncio
import socket
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, suppress
from typing import Any

import httpcore
from websockets import ConnectionClosed

from gpuaas.server.access.entry import Target
from gpuaas.server.fleet.streams import Stream, open_stream
from gpuaas.server.kit.db import Database
from gpuaas.wire.lifetimes import first_to_end
from gpuaas.wire.streams import CHUNK_BYTES, OpenPort

_IDLE_CONNECTIONS, _IDLE_SECONDS = 100, 4


class Upstream(httpcore.AsyncNetworkBackend):
    def __init__(self, db: Database) -> None:
        self._db = db
        self._tasks = {asyncio.create_task(self._close_idle())}
        self._pool = httpcore.AsyncConnectionPool(
            max_connections=None,
            max_keepalive_connections=_IDLE_CONNECTIONS,
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=self,
        )

    async def _close_idle(self) -> None:
        """The pool does that only when it is used, and an app that serves one connection at a time would wait."""
        while True:
            await asyncio.sleep(_IDLE_SECONDS / 2)
            for connection in self._pool.connections:
                if connection.has_expired():
                    await connection.aclose()

    async def close(self) -> None:
        await self._pool.aclose()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def request(
        self, target: Target, port: int, method: str, path: bytes, **parts: Any
    ) -> httpcore.Response:
        url = httpcore.URL(
            scheme="http", host=f"{target.workload_id}.{target.node_id}", port=port, target=path
        )
        return await self._pool.handle_async_request(httpcore.Request(method, url, **parts))

    async def connect(
        self, node_id: str, workload_id: str, port: int, app_ended: Callable[[], None] = lambda: None
    ) -> socket.socket:
        """The stream lasts until the socket or the app's end is closed, or the node is lost."""
        async with AsyncExitStack() as stack:
            request = OpenPort(workload_id=workload_id, port=port)
            stream = await stack.enter_async_context(open_stream(self._db, node_id, request))
            near, far = socket.socketpair()
            stack.enter_context(far).setblocking(False)
            task = asyncio.create_task(_carry(stack.pop_all(), stream, far, app_ended))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return near

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        workload_id, node_id = host.split(".")
        app_ended = asyncio.Event()
        return _Connection(await self.connect(node_id, workload_id, port, app_ended.set), app_ended)


async def _carry(
    resources: AsyncExitStack, stream: Stream, far: socket.socket, app_ended: Callable[[], None]
) -> None:
    loop = asyncio.get_running_loop()

    async def to_app() -> None:
        while data := await loop.sock_recv(far, CHUNK_BYTES):
            await stream.send(data)

    async def from_app() -> None:
        while data := await stream.recv(decode=False):
            await loop.sock_sendall(far, data)
        app_ended()

    async with resources:
        with suppress(ConnectionError, ConnectionClosed):
            await first_to_end(to_app(), from_app())


class _Connection(httpcore.AsyncNetworkStream):
    def __init__(self, near: socket.socket, app_ended: asyncio.Event) -> None:
        near.setblocking(False)
        self._socket = near
        self._app_ended = app_ended

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        with suppress(ConnectionError):
            if data := await asyncio.get_running_loop().sock_recv(self._socket, max_bytes):
                return data
        # A reply without a length ends with its connection, and must not seem whole when the node was lost.
        if not self._app_ended.is_set():
            raise httpcore.ReadError
        return b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, buffer)
        except ConnectionError as error:
            # The app may have answered early. On this error, the answer is still read.
            raise httpcore.WriteError from error

    async def aclose(self) -> None:
        self._socket.close()

    def get_extra_info(self, info: str) -> Any:
        """The pool asks whether an idle connection is readable, which means that the app has closed it."""
        if info != "is_readable":
            return None
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True
