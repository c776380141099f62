from datetime import timedelta
from typing import Annotated

from fastapi import Depends, Request

from gpuaas.server.identity import tenancy, tokens, users
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Forbidden, Unauthenticated
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Access, Caller, KeyRule, Routes
from gpuaas.wire import requests
from gpuaas.wire.resources import NewToken, Org, Page, Project, Session, Token, User

public = Routes("identity", Access.PUBLIC)
api = Routes("identity", Access.USER)
admin = Routes("identity", Access.ADMIN)


async def _signing_in(request: Request, body: requests.Login) -> str:
    """Before the transaction, so that strangers who wait for a slow hash hold no connection."""
    return await users.check_password(request.app.state.db, body.username, body.password)


@public.change("POST", "auth/personal/login", "session.start", key=KeyRule.EXEMPT)
async def login(tx: Transaction, user_id: Annotated[str, Depends(_signing_in)]) -> Session:
    tx.actor_id = user_id
    return await tokens.start_session(tx, user_id)


@api.change("POST", "auth/logout", "session.end", 204)
async def logout(tx: Transaction, caller: Caller) -> None:
    """Revoke the token that this request carries."""
    await tokens.revoke(tx, caller.principal_id, caller.token_id)


@api.get("users/me")
async def get_me(db: Reader, caller: Caller) -> User:
    return await users.find(db, caller.principal_id)


@api.change("POST", "users/me/password", "user.change_password")
async def change_password(tx: Transaction, caller: Caller, body: requests.PasswordChange) -> User:
    user = await users.find(tx, caller.principal_id)
    try:
        await users.check_password(tx, user.username, body.current_password)
    except Unauthenticated:
        raise Forbidden(
            "insufficient_permissions", "The current password is wrong. An admin can set a new one."
        ) from None
    await users.set_password(tx, user.id, body.password, caller.token_id)
    return user


@api.get("tokens")
async def list_tokens(db: Reader, caller: Caller, paging: Paging) -> Page[Token]:
    return await tokens.list_own(db, paging, caller.principal_id)


@api.change("POST", "tokens", "token.create", 201)
async def create_token(tx: Transaction, caller: Caller, body: requests.TokenRequest) -> NewToken:
    lifetime = timedelta(seconds=body.expires_in) if body.expires_in else None
    return await tokens.issue(tx, caller.principal_id, body.name, lifetime)


@api.change("DELETE", "tokens/{id}", "token.revoke", 204)
async def revoke_token(tx: Transaction, caller: Caller, id: str) -> None:
    await tokens.revoke(tx, caller.principal_id, id)


@api.get("orgs")
async def list_orgs(db: Reader, caller: Caller, paging: Paging) -> Page[Org]:
    return await tenancy.list_orgs(db, paging, caller.principal_id)


@api.change("POST", "orgs", "org.create", 201)
async def create_org(tx: Transaction, caller: Caller, body: requests.NewOrg) -> Org:
    """It starts with a project named `default`, and no money."""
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
    """In `org_id`, or else in the org of the current project."""
    org = await tenancy.get_org(tx, body.org_id or caller.org_id, caller.principal_id)
    return await tenancy.create_project(tx, org.id, body.name)


@api.get("projects/{id}")
async def get_project(db: Reader, caller: Caller, id: str) -> Project:
    return await tenancy.find_project(db, caller.principal_id, id)


@admin.get("admin/users")
async def list_users(db: Reader, paging: Paging) -> Page[User]:
    return await users.list_all(db, paging)


@admin.change("POST", "admin/users", "user.create", 201)
async def create_user(tx: Transaction, body: requests.NewUser) -> User:
    return await users.create(tx, body.username, body.password, body.role)


@admin.get("admin/users/{id}")
async def get_user(db: Reader, id: str) -> User:
    return await users.find(db, id)


@admin.change("POST", "admin/users/{id}/password", "user.reset_password")
async def reset_password(tx: Transaction, caller: Caller, id: str, body: requests.PasswordReset) -> User:
    user = await users.find(tx, id)
    await users.set_password(tx, user.id, body.password, caller.token_id)
    return user


@admin.get("admin/orgs")
async def list_all_orgs(db: Reader, paging: Paging) -> Page[Org]:
    return await tenancy.list_orgs(db, paging, None)
