"""Roles. One in an org holds in all its projects; one in a project, there alone. The higher counts."""

from typing import NamedTuple

from gpuaas.server.kit import events
from gpuaas.server.kit.access import Caller, Role, require_role
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, Forbidden, NotFound
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.resources import Member, Page

ACCESS_CHANGED = "access"
"""The topic that tells open streams to check their callers again."""
_AT = "org_id = $1 AND project_id IS NOT DISTINCT FROM $2"


class Place(NamedTuple):
    org_id: str
    project_id: str | None = None

    @property
    def kind(self) -> str:
        return "project" if self.project_id else "org"


def highest(roles: list[str] | None) -> Role | None:
    return max(map(Role, roles or ()), key=lambda role: role.rank, default=None)


async def role_of(db: Reader, principal_id: str, place: Place) -> Role | None:
    return highest(
        await db.value(
            """SELECT array_agg(role) FROM memberships
               WHERE org_id = $1 AND (project_id IS NULL OR project_id = $2) AND principal_id = $3""",
            *(*place, principal_id),
        )
    )


async def require(db: Reader, principal_id: str, place: Place, needed: Role) -> None:
    try:
        if (role := await role_of(db, principal_id, place)) is None:
            raise Forbidden(
                "insufficient_permissions",
                "This needs a role in the org, not just in its project. Ask one of its admins.",
            )
        require_role(role, needed, place.kind)
    except Forbidden as refusal:
        raise refusal.within(*place) from None


async def own_org(db: Reader, caller: Caller) -> str:
    """The current project's org, for what only those with a role in the whole of it may see."""
    await require(db, caller.principal_id, Place(caller.org_id), Role.VIEWER)
    return caller.org_id


async def users_of(
    db: Reader, org_id: str, project_id: str | None = None, at_least: Role = Role.VIEWER
) -> list[str]:
    rows = await db.rows(
        """SELECT DISTINCT p.id FROM memberships m JOIN principals p ON p.id = m.principal_id
           WHERE org_id = $1 AND (project_id IS NULL OR project_id = $2) AND role = ANY($3)
             AND p.kind = 'user' AND p.disabled_at IS NULL""",
        *(org_id, project_id, [role for role in Role if role.rank >= at_least.rank]),
    )
    return [row["id"] for row in rows]


_WITHIN = "org_id = $1 AND ($2::uuid IS NULL OR project_id = $2)"
# Someone with roles only in an org's projects is one of its members too, and is shown with the first of them.
_MEMBERS = f"""
    SELECT DISTINCT ON (u.id) u.id AS user_id, u.username, m.org_id, m.project_id, m.role, m.from_groups
    FROM memberships m JOIN users u ON u.id = m.principal_id
    WHERE {_WITHIN} AND {{}} ORDER BY u.id, m.project_id NULLS FIRST"""


async def list_members(db: Reader, paging: PageRequest, place: Place) -> Page[Member]:
    rows = await db.rows(f"{_MEMBERS.format('u.id > $3')} LIMIT $4", *place, paging.after_id, paging.limit)
    return paging.page(rows, lambda row: Member(**row), key="user_id")


async def find(db: Reader, place: Place, reference: str) -> Member:
    row = await db.row(_MEMBERS.format("lower($3) IN (u.id::text, lower(u.username))"), *place, reference)
    if not row:
        raise NotFound(
            "member", reference, f"To bring someone in, use `gpuaas {place.kind}s invitations create`."
        )
    return Member(**row)


async def lock(tx: Transaction, place: Place) -> None:
    """Before any look at roles that leads to a change, so that two owners cannot demote each other at once."""
    await tx.execute("SELECT FROM orgs WHERE id = $1 FOR NO KEY UPDATE", place.org_id)


async def require_may_grant(db: Reader, granter_id: str, place: Place, *roles: str) -> None:
    """Admins and owners manage members, and none can give or take a role above their own."""
    await require(db, granter_id, place, highest([Role.ADMIN, *roles]) or Role.OWNER)


async def grant(tx: Transaction, place: Place, principal_id: str, role: str) -> None:
    """By hand, so that groups no longer decide it."""
    if role != Role.OWNER:
        await _require_not_needed(tx, place, principal_id)
    await tx.execute(
        """INSERT INTO memberships (org_id, project_id, principal_id, role) VALUES ($1, $2, $3, $4)
           ON CONFLICT ON CONSTRAINT one_role DO UPDATE SET role = $4, from_groups = false""",
        *(*place, principal_id, role),
    )
    announce(tx, "members.changed", place, principal_id, role)


async def roles_within(db: Reader, place: Place, principal_id: str) -> list[str]:
    """All that a removal from there would take."""
    rows = await db.rows(
        f"SELECT role FROM memberships WHERE {_WITHIN} AND principal_id = $3", *place, principal_id
    )
    return [row["role"] for row in rows]


async def remove(tx: Transaction, place: Place, principal_id: str) -> None:
    """From an org means from its projects too."""
    await _require_not_needed(tx, place, principal_id)
    removed = await tx.rows(
        f"DELETE FROM memberships WHERE {_WITHIN} AND principal_id = $3 RETURNING from_groups",
        *place,
        principal_id,
    )
    if any(row["from_groups"] for row in removed):
        raise Conflict(
            "role_from_group",
            "A group at the identity provider gives this role, so it would come back. Change the group there, or "
            "its mapping with `gpuaas admin sso groups`.",
        )
    announce(tx, "members.removed", place, principal_id, None)


def announce(tx: Transaction, event_type: str, place: Place, principal_id: str, role: str | None) -> None:
    events.emit(tx, event_type, principal_id, org_id=place.org_id, project_id=place.project_id, role=role)
    tx.signal(ACCESS_CHANGED)


async def _require_not_needed(db: Reader, place: Place, principal_id: str) -> None:
    if place.project_id:
        return
    owners, is_personal = await db.one(
        f"""SELECT ARRAY(SELECT principal_id FROM memberships WHERE {_AT} AND role = 'owner'),
                   EXISTS (SELECT FROM users WHERE id = $3 AND personal_org_id = $1)""",
        *(*place, principal_id),
    )
    if is_personal and principal_id in owners:
        raise Conflict(
            "owner_required", "A personal org stays its user's. Make another org to share or hand over."
        )
    if owners == [principal_id]:
        raise Conflict("owner_required", "An org needs an owner. Make someone else one first.")
