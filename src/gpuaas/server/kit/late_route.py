from collections.abc import Callable
from functools import cached_property

from starlette.routing import BaseRoute, Match
from starlette.types import Receive, Scope, Send


class LateRoute(BaseRoute):
    """A route that is made when a request first comes near it. Making them all would be a fifth of a start."""

    def __init__(self, path: str, make: Callable[[], BaseRoute]) -> None:
        self._start, self._end = path.partition("{")[0], path.rpartition("}")[2]
        self._make = make

    @cached_property
    def _route(self) -> BaseRoute:
        return self._make()

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        near = scope["path"].startswith(self._start) and scope["path"].endswith(self._end)
        return self._route.matches(scope) if near else (Match.NONE, {})

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._route.handle(scope, receive, send)
