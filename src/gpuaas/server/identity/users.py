"""Users, local or from the identity provider."""

from gpuaas.server.identity import members, passwords, sessions, tenancy, tokens
from gpuaas.server.kit import filters
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound, Unauthenticated
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.policy import keys, limits, values
from gpuaas.wire.resources import Page, User

_COLUMNS = """id, username, email, role, personal_org_id, default_project_id, created_at,
    password_hash IS NOT NULL AS has_password,
    (SELECT disabled_at IS NOT NULL FROM principals WHERE id = users.id) AS disabled"""


async def create(
    tx: Transaction, username: str, password: str | None, role: str, email: str | None = None
) -> User:
    """With a personal org and a default project, unless those are off. Without a password, none signs them in."""
    password_hash = await passwords.hash_password(password) if password else None
    user_id, org_id, project_id = new_id(), None, None
    await tx.execute("INSERT INTO principals (id, kind) VALUES ($1, 'user')", user_id)
    if (await values.current(tx)).get(keys.PERSONAL_ORGS):
        org, project = await tenancy.create_org(tx, username, user_id, personal=True)
        org_id, project_id = org.id, project.id
    row = await tx.row(
        f"""INSERT INTO users
                (id, username, email, role, personal_org_id, default_project_id, created_at, password_hash)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING RETURNING {_COLUMNS}""",
        *(user_id, username, email or None, role, org_id, project_id, tx.now(), password_hash),
    )
    if not row:
        raise Conflict("user_already_exists", f"The username '{username}' is taken. Choose another.")
    return User(**row)


async def change(
    tx: Transaction,
    user_id: str,
    *,
    email: str | None = None,
    project_id: str | None = None,
    role: str | None = None,
    disabled: bool | None = None,
) -> User:
    """None leaves a value as it is."""
    if disabled or role not in (None, "admin"):
        await _require_another_admin(tx, user_id)
    await tx.execute(
        """UPDATE users SET email = nullif(coalesce($2, email), ''), role = coalesce($3, role),
               default_project_id = coalesce($4, default_project_id) WHERE id = $1""",
        *(user_id, email, role, project_id),
    )
    if disabled:
        await tokens.disable(tx, user_id)
    elif disabled is False and await tx.value(
        "UPDATE principals SET disabled_at = NULL WHERE id = $1 AND disabled_at IS NOT NULL RETURNING true",
        user_id,
    ):
        # One that they made in the very moment of being disabled must not come to life.
        await tx.execute("DELETE FROM tokens WHERE principal_id = $1", user_id)
    tx.signal(members.ACCESS_CHANGED)
    return await find(tx, user_id)


async def _require_another_admin(tx: Transaction, user_id: str) -> None:
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas admins'))")
    admins = await tx.value(
        "SELECT array_agg(id) FROM users JOIN principals USING (id) WHERE role = 'admin' AND disabled_at IS NULL"
    )
    if admins == [user_id]:
        raise Conflict("last_admin", "This is the last admin. Make someone else one first.")


async def find(db: Reader, reference: str) -> User:
    row = await db.row(
        f"SELECT {_COLUMNS} FROM users WHERE id = $1 OR lower(username) = lower($2)",
        *(id_or_none(reference), reference),
    )
    if not row:
        raise NotFound("user", reference, "`gpuaas admin users list` shows the users.")
    return User(**row)


async def list_all(db: Reader, paging: PageRequest, search: str | None) -> Page[User]:
    rows = await db.rows(
        f"""SELECT {_COLUMNS} FROM users WHERE id > $1 AND {filters.containing("$3", "username", "email")}
            ORDER BY id LIMIT $2""",
        *(paging.after_id, paging.limit, search),
    )
    return paging.page(rows, lambda row: User(**row))


async def check_password(db: Reader, username: str, password: str) -> str:
    """The user's id."""
    # Folded by the database, as the look-up is, so that each spelling of a name does not get its own guesses.
    folded, user_id, password_hash = await db.one(
        "SELECT name, id, password_hash FROM lower($1) name LEFT JOIN users ON lower(username) = name",
        username.strip(),
    )
    async with limits.password_attempt(db, folded):
        if not await passwords.matches(password_hash, password):
            message = "Wrong username or password. An admin can set a new password."
            raise Unauthenticated("token_invalid", message).about(user_id)
    return str(user_id)


async def set_password(tx: Transaction, user_id: str, password: str, keep_token_id: str) -> None:
    """Whoever signed in with the old password is signed out. API tokens stay."""
    password_hash = await passwords.hash_password(password)
    await tx.execute("UPDATE users SET password_hash = $2 WHERE id = $1", user_id, password_hash)
    await sessions.end_others(tx, user_id, keep_token_id)


async def personal_org_id(db: Reader, reference: str) -> str:
    user = await find(db, reference)
    if not user.personal_org_id:
        raise NotFound("org", None, f"{user.username} has no personal one. Use `gpuaas admin orgs`.")
    return user.personal_org_id
