"""Orgs and projects. The path names which, so each handler checks the caller's role there."""

from gpuaas.server.identity import invitations, members, tenancy, users
from gpuaas.server.identity.members import Place
from gpuaas.server.kit.access import Access, Caller, Role
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Forbidden, Invalid
from gpuaas.server.kit.filters import Search
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Handler, Routes
from gpuaas.server.policy import keys, values
from gpuaas.wire import requests
from gpuaas.wire.resources import Invitation, Member, NewInvitation, Org, Page, Project

api = Routes("identity", Access.SELF)
admin = Routes("identity", Access.ADMIN)


@api.get("orgs")
async def list_orgs(db: Reader, caller: Caller, paging: Paging) -> Page[Org]:
    return await tenancy.list_orgs(db, paging, caller.principal_id, only_own=True)


@api.change("POST", "orgs", "org.create", 201)
async def create_org(tx: Transaction, caller: Caller, body: requests.NewOrg) -> Org:
    """You own it. It starts with a project named `default`, and no money."""
    if caller.platform_role != "admin" and not (await values.current(tx)).get(keys.PERSONAL_ORGS):
        raise Forbidden("admin_required", "Here, only an admin makes orgs. Ask one.")
    await tenancy.require_new_org_name(tx, body.name, caller.principal_id)
    org, _ = await tenancy.create_org(tx, body.name, caller.principal_id, personal=False)
    return org


@api.get("orgs/{id}")
async def get_org(db: Reader, caller: Caller, id: str) -> Org:
    return await tenancy.get_org(db, id, caller.principal_id)


@api.get("projects")
async def list_projects(db: Reader, caller: Caller, paging: Paging) -> Page[Project]:
    return await tenancy.list_projects(db, paging, caller.principal_id)


@api.change("POST", "projects", "project.create", 201)
async def create_project(tx: Transaction, caller: Caller, body: requests.NewProject) -> Project:
    """In `org_id`, or else in the org of the current project. For that org's admins."""
    if not (body.org_id or caller.org_id):
        raise Invalid("You have no current project to take the org from. Give org_id.")
    org = await tenancy.get_org(tx, body.org_id or caller.org_id, caller.principal_id)
    await members.require(tx, caller.principal_id, Place(org.id), Role.ADMIN)
    return await tenancy.create_project(tx, org, body.name)


@api.get("projects/{id}")
async def get_project(db: Reader, caller: Caller, id: str) -> Project:
    return await tenancy.find_project(db, caller.principal_id, id)


@api.change("POST", "auth/invitations/accept", "invitation.accept")
async def accept_invitation(tx: Transaction, caller: Caller, body: requests.Acceptance) -> Member:
    return await invitations.accept(tx, body.token, caller.principal_id)


@admin.get("admin/orgs", access=Access.OPS)
async def list_all_orgs(db: Reader, caller: Caller, paging: Paging, search: Search = None) -> Page[Org]:
    return await tenancy.list_orgs(db, paging, caller.principal_id, search, only_own=False)


@admin.get("admin/orgs/{id}", access=Access.OPS)
async def get_any_org(db: Reader, caller: Caller, id: str) -> Org:
    return await tenancy.get_org(db, id, None, caller.principal_id)


@admin.get("admin/orgs/{id}/projects", access=Access.OPS)
async def list_org_projects(db: Reader, caller: Caller, paging: Paging, id: str) -> Page[Project]:
    org = await tenancy.get_org(db, id, None)
    return await tenancy.list_org_projects(db, paging, org.id, caller.principal_id)


def _membership_routes(kind: str) -> None:
    """The same for an org and for a project."""

    def named(handler: Handler) -> Handler:
        handler.__name__ = handler.__name__.replace("place", kind)
        return handler

    async def own(db: Reader, caller: Caller, reference: str, needed: Role) -> Place:
        if kind == "org":
            place = Place((await tenancy.get_org(db, reference, caller.principal_id)).id)
        else:
            project = await tenancy.find_project(db, caller.principal_id, reference)
            place = Place(project.org_id, project.id)
        if isinstance(db, Transaction):
            await members.lock(db, place)
        await members.require(db, caller.principal_id, place, needed)
        return place

    async def anyones(db: Reader, id: str) -> Place:
        return await (tenancy.any_place(db, id, None) if kind == "org" else tenancy.any_place(db, None, id))

    @api.get(f"{kind}s/{{id}}/members")
    @named
    async def list_place_members(db: Reader, caller: Caller, paging: Paging, id: str) -> Page[Member]:
        return await members.list_members(db, paging, await own(db, caller, id, Role.VIEWER))

    @api.change("PUT", f"{kind}s/{{id}}/members/{{user}}", "member.set")
    @named
    async def set_place_role(
        tx: Transaction, caller: Caller, id: str, user: str, body: requests.RoleChange
    ) -> Member:
        """For someone who is a member already. Others come in by invitation."""
        place = await own(tx, caller, id, Role.ADMIN)
        member = await members.find(tx, place, user)
        await members.require_may_grant(tx, caller.principal_id, place, member.role, body.role)
        raised = Role(body.role).rank > Role(member.role).rank
        if member.user_id == caller.principal_id and (member.from_groups or raised):
            # It would outlast the group, or the role in the org, that allowed it.
            message = "You cannot give yourself a role. Ask another admin."
            raise Forbidden("insufficient_permissions", message).within(*place)
        await members.grant(tx, place, member.user_id, body.role)
        return await members.find(tx, place, member.user_id)

    @api.change("DELETE", f"{kind}s/{{id}}/members/{{user}}", "member.remove")
    @named
    async def remove_place_member(tx: Transaction, caller: Caller, id: str, user: str) -> Member:
        """Anyone may remove themselves."""
        place = await own(tx, caller, id, Role.VIEWER)
        member = await members.find(tx, place, user)
        if member.user_id != caller.principal_id:
            roles = await members.roles_within(tx, place, member.user_id)
            await members.require_may_grant(tx, caller.principal_id, place, *roles)
        await members.remove(tx, place, member.user_id)
        return member

    @api.get(f"{kind}s/{{id}}/invitations")
    @named
    async def list_place_invitations(db: Reader, caller: Caller, paging: Paging, id: str) -> Page[Invitation]:
        return await invitations.list_open(db, paging, await own(db, caller, id, Role.ADMIN))

    @api.change("POST", f"{kind}s/{{id}}/invitations", "invitation.create", 201)
    @named
    async def invite_to_place(
        tx: Transaction, caller: Caller, id: str, body: requests.InvitationRequest
    ) -> NewInvitation:
        """The token is shown only this once, and works once."""
        return await invitations.create(tx, await own(tx, caller, id, Role.ADMIN), caller.principal_id, body)

    @api.change("DELETE", f"{kind}s/{{id}}/invitations/{{invitation_id}}", "invitation.withdraw")
    @named
    async def withdraw_place_invitation(
        tx: Transaction, caller: Caller, id: str, invitation_id: str
    ) -> Invitation:
        return await invitations.withdraw(tx, await own(tx, caller, id, Role.ADMIN), invitation_id)

    @admin.get(f"admin/{kind}s/{{id}}/members", access=Access.OPS)
    @named
    async def list_any_place_members(db: Reader, paging: Paging, id: str) -> Page[Member]:
        return await members.list_members(db, paging, await anyones(db, id))

    @admin.change("PUT", f"admin/{kind}s/{{id}}/members/{{user}}", "member.set")
    @named
    async def add_place_member(tx: Transaction, id: str, user: str, body: requests.RoleChange) -> Member:
        """Without an invitation."""
        place, user_id = await anyones(tx, id), (await users.find(tx, user)).id
        await members.lock(tx, place)
        await members.grant(tx, place, user_id, body.role)
        return await members.find(tx, place, user_id)

    @admin.change("DELETE", f"admin/{kind}s/{{id}}/members/{{user}}", "member.remove")
    @named
    async def remove_any_place_member(tx: Transaction, id: str, user: str) -> Member:
        await members.lock(tx, place := await anyones(tx, id))
        member = await members.find(tx, place, user)
        await members.remove(tx, place, member.user_id)
        return member


_membership_routes("org")
_membership_routes("project")
