"""What every WebSocket route shares. The gate does not see them, so each signs its caller in by itself."""

from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

PROTOCOL = "gpuaas"
RESTARTING = 1012


async def accept(socket: WebSocket) -> str:
    """Gives the token that was offered as a subprotocol, if any.

    It is accepted first, because a browser shows a script the code of a close, but not the status of a handshake.
    """
    offered: list[str] = socket.scope["subprotocols"]
    token = next((value for value in offered if value != PROTOCOL), "")
    await socket.accept(PROTOCOL if PROTOCOL in offered else token or None)
    return token


async def close(socket: WebSocket, code: int, reason: str = "") -> None:
    # The other side may have closed first.
    with suppress(RuntimeError, WebSocketDisconnect):
        await socket.close(code, reason)
