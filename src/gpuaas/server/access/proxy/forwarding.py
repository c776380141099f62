"""Passes one admitted request, or one WebSocket, to its app. Neither side is read faster than the other takes it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

import httpcore
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope, Send
from starlette.websockets import WebSocket
from websockets import ConnectionClosed, InvalidHandshake, InvalidStatus, Subprotocol
from websockets.asyncio.client import ClientConnection, connect
from websockets.frames import EXTERNAL_CLOSE_CODES

from gpuaas.server.access.entry import Target
from gpuaas.server.access.proxy import headers
from gpuaas.server.access.proxy.address import Address
from gpuaas.server.access.proxy.upstream import Upstream
from gpuaas.server.kit import sockets
from gpuaas.server.kit.errors import Refusal
from gpuaas.server.kit.listeners import MAX_MESSAGE_BYTES
from gpuaas.wire.lifetimes import first_to_end

_HANDSHAKE_SECONDS = 120
_BAD_GATEWAY = 1014
_NOT_HTTP = (httpcore.ProtocolError, httpcore.NetworkError)


class BadGateway(Refusal):
    status = 502


def _no_answer(address: Address) -> BadGateway:
    return BadGateway("bad_gateway", f"The app on port {address.port} gave no whole answer in plain HTTP.")


def _path(scope: Scope) -> bytes:
    path: bytes = scope["raw_path"]
    return path + b"?" + scope["query_string"] if scope["query_string"] else path


async def request(
    upstream: Upstream, incoming: Request, send: Send, address: Address, target: Target
) -> None:
    pairs = [("host", address.inner_host), *headers.to_app(incoming.scope, address)]
    chunked = "transfer-encoding" in incoming.headers
    has_body = chunked or incoming.headers.get("content-length", "0") != "0"
    if chunked:
        pairs.append(("transfer-encoding", "chunked"))
    body_read = asyncio.Event()

    async def body() -> AsyncIterator[bytes]:
        async for data in incoming.stream():
            yield data
        body_read.set()

    async def ask() -> httpcore.Response:
        encoded = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in pairs]
        content = body() if has_body else None
        return await upstream.request(
            target, address.port, incoming.method, _path(incoming.scope), headers=encoded, content=content
        )

    async def exchange() -> None:
        try:
            response = await ask()
        except httpcore.RemoteProtocolError:
            # The app may have closed an idle connection just as it was used.
            if has_body or incoming.method not in ("GET", "HEAD"):
                raise
            response = await ask()
        async with aclosing(response):
            decoded = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in response.headers]
            passed = headers.from_app(decoded, address)
            await send({"type": "http.response.start", "status": response.status, "headers": passed})
            async for data in response.aiter_stream():
                await send({"type": "http.response.body", "body": data, "more_body": True})
        await send({"type": "http.response.body"})

    async def departure() -> None:
        if has_body:
            await body_read.wait()
        while (await incoming.receive())["type"] != "http.disconnect":
            pass

    try:
        await first_to_end(exchange(), departure())
    except _NOT_HTTP:
        raise _no_answer(address) from None


async def websocket(upstream: Upstream, socket: WebSocket, address: Address, target: Target) -> None:
    offered = [Subprotocol(name) for name in socket.scope["subprotocols"] if not headers.is_our_token(name)]
    with await upstream.connect(target.node_id, target.workload_id, address.port) as near:
        try:
            app = await connect(
                f"ws://{address.inner_host}{_path(socket.scope).decode('latin-1')}",
                sock=near,
                additional_headers=headers.to_app(socket.scope, address),
                subprotocols=offered or None,
                user_agent_header=None,
                compression=None,
                proxy=None,
                open_timeout=_HANDSHAKE_SECONDS,
                ping_interval=None,
                close_timeout=2,
                max_size=MAX_MESSAGE_BYTES,
                max_queue=1,
            )
        except InvalidStatus as refused:
            await socket.send_denial_response(
                Response(bytes(refused.response.body), refused.response.status_code)
            )
            return
        except (InvalidHandshake, OSError, ValueError):
            raise _no_answer(address) from None
        try:
            assert app.response
            await socket.accept(app.subprotocol, headers.from_app(app.response.headers.raw_items(), address))
            await first_to_end(_to_app(socket, app), _from_app(app, socket))
        finally:
            app.transport.abort()


async def _to_app(socket: WebSocket, app: ClientConnection) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        with suppress(ConnectionClosed):
            await app.send(message["text"] if message.get("bytes") is None else message["bytes"])
    await app.close(_sendable(message["code"], 1001), message.get("reason") or "")


async def _from_app(app: ClientConnection, socket: WebSocket) -> None:
    with suppress(ConnectionClosed):
        async for frame in app:
            await socket.send(
                {"type": "websocket.send", "text" if isinstance(frame, str) else "bytes": frame}
            )
    await sockets.close(socket, _sendable(app.close_code or 0, _BAD_GATEWAY), app.close_reason or "")


def _sendable(code: int, otherwise: int) -> int:
    """Some codes only describe how a connection ended, and cannot be sent on."""
    if code == 1005:
        return 1000
    return code if code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000 else otherwise
