"""How routes are declared, so that none can leave out its access rule, transaction, audit entry or idempotency.

A handler asks for what it needs by a parameter's name: `caller`, `request`, and `db` in a read or `tx` in a
mutation. FastAPI parses and documents its other parameters.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Enum
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import FastAPI, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from gpuaas.server.kit import audit, idempotency
from gpuaas.server.kit.correlation import correlation_id
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound, PaymentRequired, Refusal
from gpuaas.server.kit.idempotency import Reply
from gpuaas.wire.resources import ErrorBody

PREFIX = "/api/v1/"
ADMIN_PREFIX = f"{PREFIX}admin/"
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])
_GIVEN = ("db", "tx", "caller", "request")
_KeyHeader = Annotated[str | None, Header(min_length=1, max_length=255)]


class Access(Enum):
    PUBLIC = "public"
    USER = "user"
    ADMIN = "admin"


class KeyRule(Enum):
    OPTIONAL = "optional"
    REQUIRED = "required"
    EXEMPT = "exempt"


@dataclass(frozen=True)
class Caller:
    principal_id: str
    is_admin: bool
    token_id: str
    org_id: str
    project_id: str


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    access: Access
    handler: Callable[..., Awaitable[Any]]
    status: int = 200
    action: str | None = None
    """The name under which a mutation is audited."""
    key: KeyRule = KeyRule.EXEMPT
    media_type: str | None = None


class Routes(list[Route]):
    def __init__(self, tag: str, access: Access) -> None:
        self.tag = tag
        self.access = access

    def get(self, path: str, media_type: str | None = None) -> Callable[[Handler], Handler]:
        return self._add("GET", path, media_type=media_type)

    def change(
        self, method: str, path: str, action: str, status: int = 200, key: KeyRule = KeyRule.OPTIONAL
    ) -> Callable[[Handler], Handler]:
        return self._add(method, path, action=action, status=status, key=key)

    def _add(self, method: str, path: str, **options: Any) -> Callable[[Handler], Handler]:
        # The gate tells admin routes by their path, before any route is matched.
        assert (self.access is Access.ADMIN) == (PREFIX + path).startswith(ADMIN_PREFIX)

        def register(handler: Handler) -> Handler:
            self.append(Route(method, PREFIX + path, self.access, handler, **options))
            return handler

        return register

    def mount(self, app: FastAPI, db: Database, *, with_reply_schemas: bool) -> None:
        """Only the OpenAPI file needs the schemas of replies, and making them would slow every start."""
        for route in self:
            returns = inspect.signature(route.handler).return_annotation
            responses: dict[int | str, dict[str, Any]] = {"default": _REFUSAL}
            if route.media_type:
                responses[200] = {"content": {route.media_type: {"schema": {"type": "string"}}}}
            app.add_api_route(
                route.path,
                _endpoint(route, db),
                methods=[route.method],
                status_code=route.status,
                response_model=returns if with_reply_schemas and not route.media_type else None,
                responses=responses,
                tags=[self.tag],
                name=route.handler.__name__,
                operation_id=route.handler.__name__,
                description=inspect.getdoc(route.handler),
                openapi_extra={"security": []} if route.access is Access.PUBLIC else None,
                response_class=Response if route.media_type else JSONResponse,
            )


_REFUSAL = {
    "description": "A refusal",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/ErrorBody"}}},
}


def refusal_reply(refusal: Refusal) -> Reply:
    body = ErrorBody(
        code=refusal.code, message=refusal.message, correlation_id=correlation_id(), details=refusal.details
    )
    return Reply(refusal.status, msgspec.json.encode(body))


def respond(reply: Reply) -> Response:
    if reply.status == 204:
        return Response(status_code=204)
    headers = {"WWW-Authenticate": "Bearer"} if reply.status == 401 else None
    return Response(reply.body, reply.status, headers, media_type="application/json")


def _endpoint(route: Route, db: Database) -> Callable[..., Awaitable[Response]]:
    wanted = inspect.signature(route.handler).parameters

    async def endpoint(request: Request, idempotency_key: str | None = None, **arguments: Any) -> Response:
        if "caller" in wanted:
            arguments["caller"] = request.scope["caller"]
        if "request" in wanted:
            arguments["request"] = request
        if route.method != "GET":
            return respond(await _mutate(route, db, request, idempotency_key, arguments))
        result = await route.handler(db=db, **arguments)
        return result if isinstance(result, Response) else respond(Reply(200, msgspec.json.encode(result)))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [p.replace(kind=keyword) for p in wanted.values() if p.name not in _GIVEN]
    parameters.append(inspect.Parameter("request", keyword, annotation=Request))
    if route.key is not KeyRule.EXEMPT:
        default = None if route.key is KeyRule.OPTIONAL else inspect.Parameter.empty
        parameters.append(
            inspect.Parameter("idempotency_key", keyword, annotation=_KeyHeader, default=default)
        )
    endpoint.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return endpoint


async def _mutate(
    route: Route, db: Database, request: Request, given_key: str | None, arguments: dict[str, Any]
) -> Reply:
    caller: Caller | None = request.scope.get("caller")

    async def change(tx: Transaction) -> Reply:
        result = await route.handler(tx=tx, **arguments)
        _audit(tx, route, request, arguments.get("body"), result)
        return Reply(route.status, msgspec.json.encode(result))

    if caller is None or given_key is None:
        async with db.transaction(caller.principal_id if caller else None) as tx:
            return await change(tx)

    key = idempotency.Key.of(
        (caller.principal_id, caller.project_id, route.method, request.scope["path"], given_key),
        (request.scope["document"], request.scope["query_string"]),
    )
    try:
        return await _once(db, caller, key, change)
    except (PaymentRequired, NotFound, Conflict) as refusal:
        # The change rolled back, and its record with it. The refusal is the first reply all the same.
        if refusal.code == "idempotency_key_reused":
            raise
        reply = refusal_reply(refusal)

    async def refuse(_tx: Transaction) -> Reply:
        return reply

    return await _once(db, caller, key, refuse)


async def _once(
    db: Database, caller: Caller, key: idempotency.Key, change: Callable[[Transaction], Awaitable[Reply]]
) -> Reply:
    async with db.transaction(caller.principal_id) as tx:
        reply = await idempotency.begin(tx, key)
        if reply is None:
            reply = await change(tx)
            idempotency.finish(tx, key, reply)
        return reply


def _audit(tx: Transaction, route: Route, request: Request, body: BaseModel | None, result: object) -> None:
    assert route.action
    in_path = next(iter(request.path_params.values()), None)
    target = getattr(result, "id", None) or getattr(result, "name", None) or in_path
    details = {**request.query_params, **request.path_params}
    if body:
        details |= body.model_dump(mode="json", exclude_unset=True)
    audit.record(tx, route.action, target, getattr(result, "project_id", None), details)
