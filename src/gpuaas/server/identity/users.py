"""Local users."""

from gpuaas.server.identity import passwords, tenancy, tokens
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound, Unauthenticated
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.resources import Page, User

_COLUMNS = "id, username, role, personal_org_id, default_project_id, created_at"


async def create(tx: Transaction, username: str, password: str | None, role: str) -> User:
    """With a personal org and a default project. Without a password, only tokens sign the user in."""
    password_hash = await passwords.hash_password(password) if password else None
    user_id = new_id()
    await tx.execute("INSERT INTO principals (id, kind) VALUES ($1, 'user')", user_id)
    org, project = await tenancy.create_org(tx, username, user_id, personal=True)
    row = await tx.row(
        f"""INSERT INTO users ({_COLUMNS}, password_hash) VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT DO NOTHING RETURNING {_COLUMNS}""",
        *(user_id, username, role, org.id, project.id, tx.now(), password_hash),
    )
    if not row:
        raise Conflict("user_already_exists", f"The username '{username}' is taken. Choose another.")
    return User(**row)


async def find(db: Reader, reference: str) -> User:
    row = await db.row(
        f"SELECT {_COLUMNS} FROM users WHERE id = $1 OR lower(username) = lower($2)",
        *(id_or_none(reference), reference),
    )
    if not row:
        raise NotFound("user", reference, "`gpuaas admin users list` shows the users.")
    return User(**row)


async def list_all(db: Reader, paging: PageRequest) -> Page[User]:
    rows = await db.rows(
        f"SELECT {_COLUMNS} FROM users WHERE id > $1 ORDER BY id LIMIT $2", paging.after_id, paging.limit
    )
    return paging.page(rows, lambda row: User(**row))


async def check_password(db: Reader, username: str, password: str) -> str:
    """The user's id."""
    row = await db.row(
        "SELECT id, password_hash FROM users WHERE lower(username) = lower($1)", username.strip()
    )
    if not await passwords.matches(row["password_hash"] if row else None, password) or not row:
        raise Unauthenticated("token_invalid", "Wrong username or password. An admin can set a new password.")
    return str(row["id"])


async def set_password(tx: Transaction, user_id: str, password: str, keep_token_id: str) -> None:
    """Whoever signed in with the old password is signed out. API tokens stay."""
    password_hash = await passwords.hash_password(password)
    await tx.execute("UPDATE users SET password_hash = $2 WHERE id = $1", user_id, password_hash)
    await tokens.end_sessions(tx, user_id, keep_token_id)
