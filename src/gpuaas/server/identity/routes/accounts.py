"""Users, and their own tokens."""

from datetime import timedelta

from gpuaas.server.identity import tenancy, tokens, users
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Forbidden, Unauthenticated
from gpuaas.server.kit.filters import Search
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.wire import requests
from gpuaas.wire.resources import NewToken, Page, Token, User

api = Routes("identity", Access.SELF)
admin = Routes("identity", Access.ADMIN)


@api.get("users/me")
async def get_me(db: Reader, caller: Caller) -> User:
    return await users.find(db, caller.principal_id)


@api.change("PATCH", "users/me", "user.update")
async def update_me(tx: Transaction, caller: Caller, body: requests.ProfileChange) -> User:
    """An empty `email` removes it."""
    project = body.default_project and await tenancy.find_project(
        tx, caller.principal_id, body.default_project
    )
    return await users.change(
        tx, caller.principal_id, email=body.email, project_id=project.id if project else None
    )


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
    """Without `scopes`, it can do all that you can."""
    lifetime = timedelta(seconds=body.expires_in) if body.expires_in else None
    return await tokens.issue(tx, caller.principal_id, body.name, lifetime, body.scopes)


@api.change("POST", "tokens/{id}/rotate", "token.rotate", 201)
async def rotate_token(tx: Transaction, caller: Caller, id: str, body: requests.Rotation) -> NewToken:
    return await tokens.rotate(tx, caller.principal_id, id, timedelta(seconds=body.overlap))


@api.change("DELETE", "tokens/{id}", "token.revoke", 204)
async def revoke_token(tx: Transaction, caller: Caller, id: str) -> None:
    await tokens.revoke(tx, caller.principal_id, id)


@admin.get("admin/users", access=Access.OPS)
async def list_users(db: Reader, paging: Paging, search: Search = None) -> Page[User]:
    """`search` looks in usernames and email addresses."""
    return await users.list_all(db, paging, search)


@admin.change("POST", "admin/users", "user.create", 201)
async def create_user(tx: Transaction, body: requests.NewUser) -> User:
    return await users.create(tx, body.username, body.password, body.role, body.email)


@admin.get("admin/users/{id}", access=Access.OPS)
async def get_user(db: Reader, id: str) -> User:
    return await users.find(db, id)


@admin.change("PATCH", "admin/users/{id}", "user.update")
async def update_user(tx: Transaction, id: str, body: requests.UserChange) -> User:
    """Disabling ends their sign-ins and tokens at once. Their allocations belong to projects, and go on."""
    user = await users.find(tx, id)
    return await users.change(tx, user.id, email=body.email, role=body.role, disabled=body.disabled)


@admin.change("POST", "admin/users/{id}/password", "user.reset_password")
async def reset_password(tx: Transaction, caller: Caller, id: str, body: requests.PasswordReset) -> User:
    user = await users.find(tx, id)
    await users.set_password(tx, user.id, body.password, caller.token_id)
    return user
