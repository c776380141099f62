"""An invitation is a one-time token. Whoever signs in and presents it gets its role."""

from datetime import timedelta

from gpuaas.server.identity import members, tokens
from gpuaas.server.identity.members import Place
from gpuaas.server.kit.access import Role
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Forbidden, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.requests import InvitationRequest
from gpuaas.wire.resources import Invitation, Member, NewInvitation, Page

_COLUMNS = "id, org_id, project_id, role, note, invited_by, created_at, expires_at"
_AT = "org_id = $1 AND project_id IS NOT DISTINCT FROM $2"


async def create(tx: Transaction, place: Place, inviter_id: str, request: InvitationRequest) -> NewInvitation:
    await members.require_may_grant(tx, inviter_id, place, request.role)
    token = tokens.new_secret("gpui")
    row = await tx.one(
        f"""INSERT INTO invitations ({_COLUMNS}, sha256)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING {_COLUMNS}""",
        *(new_id(), *place, request.role, request.note, inviter_id, tx.now()),
        *(tx.now() + timedelta(seconds=request.expires_in), tokens.digest(token)),
    )
    return NewInvitation(**row, token=token)


async def list_open(db: Reader, paging: PageRequest, place: Place) -> Page[Invitation]:
    rows = await db.rows(
        f"SELECT {_COLUMNS} FROM invitations WHERE {_AT} AND expires_at > $3 AND id > $4 ORDER BY id LIMIT $5",
        *(*place, db.now(), paging.after_id, paging.limit),
    )
    return paging.page(rows, lambda row: Invitation(**row))


async def withdraw(tx: Transaction, place: Place, invitation_id: str) -> Invitation:
    row = await tx.row(
        f"DELETE FROM invitations WHERE {_AT} AND id = $3 RETURNING {_COLUMNS}",
        *place,
        id_or_none(invitation_id),
    )
    if not row:
        raise NotFound(
            "invitation", invitation_id, f"`gpuaas {place.kind}s invitations list` shows the open ones."
        )
    return Invitation(**row)


async def accept(tx: Transaction, token: str, user_id: str) -> Member:
    """It is worth no more than its maker could grant today, and never lowers a role."""
    gone = NotFound("invitation", None, "It is used, expired or withdrawn. Ask for another.")
    row = await tx.row(
        """DELETE FROM invitations i USING principals p
           WHERE sha256 = $1 AND expires_at > $2 AND p.id = invited_by AND p.disabled_at IS NULL RETURNING i.*""",
        *(tokens.digest(token), tx.now()),
    )
    if not row:
        raise gone
    place = Place(row["org_id"], row["project_id"])
    await members.lock(tx, place)
    inviters = await members.role_of(tx, row["invited_by"], place)
    if inviters is None or inviters.rank < max(Role.ADMIN.rank, Role(row["role"]).rank):
        raise gone
    if row["invited_by"] == user_id:
        raise Forbidden(
            "insufficient_permissions", "You made this invitation. Pass it on to someone else."
        ).within(*place)
    held = await tx.value(f"SELECT role FROM memberships WHERE {_AT} AND principal_id = $3", *place, user_id)
    if not held or Role(held).rank < Role(row["role"]).rank:
        await members.grant(tx, place, user_id, row["role"])
    return await members.find(tx, place, user_id)
