"""Users whose workloads run as an account that the site has already."""

from gpuaas.server.identity import users
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid, NotFound
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.storage import exposure
from gpuaas.wire.resources import Page
from gpuaas.wire.volume_requests import SiteUserSettings, may_be_login
from gpuaas.wire.volumes import SiteUser
from gpuaas.wire.workloads import SiteAccount

_SITE_USERS = "SELECT s.*, u.username FROM site_users s JOIN users u ON u.id = s.user_id"


async def map_user(tx: Transaction, reference: str, settings: SiteUserSettings) -> SiteUser:
    user = await users.find(tx, reference)
    if not may_be_login(login := settings.login or user.username):
        raise Invalid(f"login: '{login}' cannot be one. Give the name that the account has at the site.")
    if settings.home:
        await exposure.require_no_volumes(tx, "home", settings.home)
    tx.write(
        """INSERT INTO site_users (user_id, login, uid, gid, groups, home) VALUES ($1, $2, $3, $4, $5, $6)
           ON CONFLICT (user_id) DO UPDATE SET login = $2, uid = $3, gid = $4, groups = $5, home = $6""",
        *(user.id, login, settings.uid, settings.gid, settings.groups, settings.home),
    )
    return SiteUser(**await tx.one(f"{_SITE_USERS} WHERE user_id = $1", user.id))


async def unmap_user(tx: Transaction, reference: str) -> None:
    user = await users.find(tx, reference)
    if not await tx.value("DELETE FROM site_users WHERE user_id = $1 RETURNING true", user.id):
        raise NotFound("site_user", reference, "`gpuaas admin site-users list` shows who is mapped.")


async def list_all(db: Reader, paging: PageRequest) -> Page[SiteUser]:
    rows = await db.rows(
        f"{_SITE_USERS} WHERE user_id > $1 ORDER BY user_id LIMIT $2", paging.after_id, paging.limit
    )
    return paging.page(rows, lambda row: SiteUser(**row), key="user_id")


async def account(db: Reader, user_id: str, login: str) -> SiteAccount:
    """As it is now, which may be long after an allocation was accepted to run as `login`."""
    row = await db.row(
        "SELECT login, uid, gid, groups, home FROM site_users WHERE user_id = $1 AND login = $2",
        user_id,
        login,
    )
    if not row:
        raise Conflict("site_user_changed", f"Its owner no longer runs as {login}. Start it again.")
    return SiteAccount(**row)
