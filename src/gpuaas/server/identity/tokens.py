"""Bearer tokens, from a sign-in or made for a script. They are 256 random bits, so a plain hash keeps them."""

import hashlib
import secrets
from datetime import timedelta

from starlette.datastructures import Headers

from gpuaas.server.identity import tenancy
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Forbidden, NotFound, Unauthenticated
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.kit.routing import Caller
from gpuaas.wire.resources import NewToken, Page, Session, Token

_SESSION_LIFETIME = timedelta(days=30)


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


async def issue(
    tx: Transaction, principal_id: str, name: str, lifetime: timedelta | None = None, kind: str = "api"
) -> NewToken:
    now = tx.now()
    token = NewToken(
        id=new_id(),
        name=name,
        created_at=now,
        expires_at=now + lifetime if lifetime else None,
        token=f"gput_{secrets.token_urlsafe(32)}",
    )
    await tx.execute(
        """INSERT INTO tokens (id, principal_id, kind, name, sha256, created_at, expires_at)
           VALUES ($1, $2, $3, $4, $5, $6, $7)""",
        *(token.id, principal_id, kind, name, _hash(token.token), now, token.expires_at),
    )
    return token


async def start_session(tx: Transaction, user_id: str) -> Session:
    token = await issue(tx, user_id, "sign-in", _SESSION_LIFETIME, kind="session")
    assert token.expires_at
    return Session(access_token=token.token, token_type="Bearer", expires_at=token.expires_at)


async def end_sessions(tx: Transaction, user_id: str, keep_token_id: str) -> None:
    await tx.execute(
        "DELETE FROM tokens WHERE principal_id = $1 AND kind = 'session' AND id <> $2", user_id, keep_token_id
    )


async def revoke(tx: Transaction, principal_id: str, token_id: str) -> None:
    if not await tx.value(
        "DELETE FROM tokens WHERE id = $1 AND principal_id = $2 RETURNING true",
        id_or_none(token_id),
        principal_id,
    ):
        raise NotFound("token", token_id, "`gpuaas auth tokens list` shows yours, with their ids.")


async def list_own(db: Reader, paging: PageRequest, principal_id: str) -> Page[Token]:
    rows = await db.rows(
        """SELECT id, name, created_at, expires_at FROM tokens
           WHERE principal_id = $1 AND id > $2 AND (expires_at IS NULL OR expires_at > $3) ORDER BY id LIMIT $4""",
        *(principal_id, paging.after_id, db.now(), paging.limit),
    )
    return paging.page(rows, lambda row: Token(**row))


async def exists(db: Reader, token: str) -> bool:
    return bool(await db.value("SELECT true FROM tokens WHERE sha256 = $1", _hash(token)))


async def authenticate(db: Reader, headers: Headers, admin_only: bool) -> Caller:
    """Asks the database each time, so that a revocation holds on every replica at once."""
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated(
            "token_missing", "Sign in with `gpuaas auth login`, or send `Authorization: Bearer TOKEN`."
        )
    row = await db.row(
        """SELECT t.id, t.principal_id, t.expires_at, u.role, u.default_project_id, p.org_id
           FROM tokens t JOIN users u ON u.id = t.principal_id JOIN projects p ON p.id = u.default_project_id
           WHERE t.sha256 = $1""",
        _hash(token.strip()),
    )
    if not row:
        raise Unauthenticated("token_invalid", "This token is unknown or revoked. Run `gpuaas auth login`.")
    if row["expires_at"] and row["expires_at"] <= db.now():
        raise Unauthenticated("token_expired", "This token has expired. Run `gpuaas auth login`.")
    is_admin = row["role"] == "admin"
    if admin_only and not is_admin:
        raise Forbidden("admin_required", "Only an admin can do this. Ask one, or sign in as one.")
    org_id, project_id = row["org_id"], row["default_project_id"]
    if (chosen := headers.get("x-project-id")) and chosen != project_id:
        project = await tenancy.find_project(db, row["principal_id"], chosen)
        org_id, project_id = project.org_id, project.id
    return Caller(row["principal_id"], is_admin, row["id"], org_id, project_id)
