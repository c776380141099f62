"""What the terminal's and SSH's sockets share: how one ends, and how its user is told why."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets import ConnectionClosed

from gpuaas.server.kit import sockets
from gpuaas.server.kit.correlation import correlated, correlation_id
from gpuaas.server.kit.errors import Refusal, Unavailable
from gpuaas.server.kit.gate import as_refusal
from gpuaas.wire.access import ServerFrame, SessionError, as_text

_LAST_WORD_SECONDS = 5


@asynccontextmanager
async def explaining(socket: WebSocket) -> AsyncIterator[None]:
    """A refusal becomes a `session_error`, and the close code 4000 plus its status."""
    with correlated(socket.headers.get("x-correlation-id")):
        try:
            yield
        except WebSocketDisconnect:
            pass
        except ConnectionClosed:
            await _refuse(socket, Unavailable("The connection to the node was lost. Connect again."))
        except Exception as error:
            await _refuse(socket, as_refusal(error, socket.scope))
        else:
            # Unless it has been closed for a reason, the server is stopping.
            await sockets.close(socket, sockets.RESTARTING, "service_unavailable")


async def end(socket: WebSocket, frame: ServerFrame, code: int, reason: str) -> None:
    # A client that has stopped reading is not waited for.
    with suppress(TimeoutError, RuntimeError, WebSocketDisconnect):
        async with asyncio.timeout(_LAST_WORD_SECONDS):
            await socket.send_text(as_text(frame))
            await socket.close(code, reason[:100])


async def _refuse(socket: WebSocket, refusal: Refusal) -> None:
    error = SessionError(code=refusal.code, message=refusal.message, correlation_id=correlation_id())
    await end(socket, error, 4000 + refusal.status, refusal.code)
