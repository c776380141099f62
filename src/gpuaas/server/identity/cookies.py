"""A browser holds its token in two halves, and a request needs both.

One is an HttpOnly cookie, which no script can read. The page keeps the other and sends it as a header, which no
other site can. So a cookie that reaches a neighbour on the same host, as cookies do, is worth nothing there.
"""

from starlette.datastructures import Headers
from starlette.requests import Request, cookie_parser
from starlette.responses import Response

from gpuaas.server.kit.routing import PREFIX

HEADER = "x-csrf-token"
_KEPT_SECONDS = 400 * 86400
"""The most that a browser allows. The sign-in's own end is kept on the server."""


def _name(headers: Headers) -> str:
    """Browsers share cookies among a host's ports, and two clouds on one host must not sign each other out."""
    port = headers.get("host", "").rpartition(":")[2]
    return f"gpuaas_console_{port}" if port.isascii() and port.isdigit() else "gpuaas_console"


def token_in(headers: Headers) -> str:
    """Empty unless both halves are there."""
    cookie, proof = cookie_parser(headers.get("cookie", "")).get(_name(headers)), headers.get(HEADER)
    return f"{cookie}.{proof}" if cookie and proof else ""


def hand_over(request: Request, token: str) -> str:
    """Sets the cookie in the reply, and gives the page's half."""
    cookie, _, proof = token.partition(".")
    _set(request, cookie, _KEPT_SECONDS)
    return proof


def clear(request: Request) -> None:
    if token_in(request.headers):
        _set(request, "", 0)


def _set(request: Request, value: str, seconds: int) -> None:
    draft, secure = Response(), request.url.scheme == "https"
    draft.set_cookie(
        _name(request.headers), value, seconds, path=PREFIX, secure=secure, httponly=True, samesite="strict"
    )
    request.scope["reply_headers"] = {"Set-Cookie": draft.headers["set-cookie"], "Cache-Control": "no-store"}
