"""Passwords are checked and providers are asked before the transaction, so that nobody holds a connection meanwhile."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Depends, Query, Request

from gpuaas.server.identity import cookies, external, sessions, tenancy, tokens, users
from gpuaas.server.identity.external import Vouched
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import Forbidden
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import KeyRule, Routes
from gpuaas.wire import requests
from gpuaas.wire.resources import (
    DeviceSignOn,
    GroupMapping,
    Page,
    ProviderKeys,
    Session,
    SignInMethods,
    SignOnStart,
)

public = Routes("identity", Access.PUBLIC)
api = Routes("identity", Access.SELF)
admin = Routes("identity", Access.ADMIN)


def _db(request: Request) -> Database:
    db: Database = request.app.state.db
    return db


@public.get("auth/methods")
async def get_sign_in_methods(db: Reader) -> SignInMethods:
    settings = db.process.settings
    return SignInMethods(password=settings.local_sign_in, oidc=bool(settings.oidc_issuer))


async def _password_holder(request: Request, body: requests.Login) -> str:
    if not _db(request).process.settings.local_sign_in:
        raise Forbidden("insufficient_permissions", "Passwords are turned off here. Use single sign-on.")
    return await users.check_password(_db(request), body.username, body.password)


PasswordHolder = Annotated[str, Depends(_password_holder)]


@public.change("POST", "auth/personal/login", "session.start", key=KeyRule.EXEMPT)
async def login(tx: Transaction, user_id: PasswordHolder) -> Session:
    return await sessions.start(tx, user_id)


# `oidc` is imported on first use: its libraries would slow the start of every install that has no provider.


@public.get("auth/oidc/authorize")
async def authorize_sign_on(
    db: Reader,
    redirect_uri: Annotated[str, Query(min_length=1, max_length=1000)],
    code_challenge: Annotated[str, Query(pattern=requests.CHALLENGE_PATTERN)],
) -> SignOnStart:
    """Begins the code flow. Send the browser to the URL, and check that `state` comes back to `redirect_uri`."""
    from gpuaas.server.identity import oidc

    return await oidc.authorize(db.process, redirect_uri, code_challenge)


async def _device(request: Request) -> DeviceSignOn:
    from gpuaas.server.identity import oidc

    return await oidc.start_device(_db(request).process)


@public.change("POST", "auth/oidc/device", "session.ask_device_code", key=KeyRule.EXEMPT)
async def start_device_sign_on(
    tx: Transaction, started: Annotated[DeviceSignOn, Depends(_device)]
) -> DeviceSignOn:
    """Begins the device flow. Show the URI and the user code, and send `device_code` to the exchange each interval."""
    return started


async def _vouched(request: Request, body: requests.SignOnExchange) -> Vouched:
    from gpuaas.server.identity import oidc

    return await oidc.exchange(_db(request).process, body)


SignedOn = Annotated[Vouched, Depends(_vouched)]


@public.change("POST", "auth/oidc/exchange", "session.start", key=KeyRule.EXEMPT)
async def finish_sign_on(tx: Transaction, person: SignedOn) -> Session:
    """Until a device code is approved, this is a 400 with the code `authorization_pending` or `slow_down`."""
    user_id = await external.admit(tx, person)
    return await sessions.start(tx, user_id, through_provider=True, provider_token=person.provider_token)


@dataclass(frozen=True)
class Confirmed:
    session: sessions.Stored
    person: Vouched | None
    refresh_token: str


async def confirm(request: Request, refresh_token: str) -> Confirmed:
    """That a sign-in may go on. One that the provider no longer vouches for is ended."""
    db, person = _db(request), None
    session = await sessions.find(db, refresh_token)
    if session.provider_token:
        from gpuaas.server.identity import oidc

        if subject := await external.subject_of(db, session.user_id):
            person = await oidc.refresh(db.process, session.provider_token, subject)
        if person is None:
            raise await sessions.end(db, session, refresh_token)
        session = replace(session, provider_token=person.provider_token)
    return Confirmed(session, person, refresh_token)


async def _still_valid(request: Request, body: requests.Refresh) -> Confirmed:
    return await confirm(request, body.refresh_token)


@public.change("POST", "auth/token/refresh", "session.refresh", key=KeyRule.EXEMPT)
async def refresh_session(tx: Transaction, valid: Annotated[Confirmed, Depends(_still_valid)]) -> Session:
    """Both old tokens stop working. For single sign-on, the provider is asked again, and groups are followed."""
    if valid.person:
        await external.admit(tx, valid.person)
    return await sessions.renew(tx, valid.session, valid.refresh_token)


@api.change("POST", "auth/logout", "session.end", 204)
async def logout(tx: Transaction, caller: Caller, request: Request) -> None:
    """Revoke the token that this request carries, and its refresh token."""
    await tokens.revoke(tx, caller.principal_id, caller.token_id)
    cookies.clear(request)


async def _fresh_keys(request: Request) -> ProviderKeys:
    from gpuaas.server.identity import oidc

    process = _db(request).process
    return ProviderKeys(
        issuer=process.settings.oidc_issuer, key_ids=await oidc.provider_of(process).refetch()
    )


@admin.change("POST", "admin/oidc/refresh-keys", "oidc.refresh_keys")
async def refresh_provider_keys(
    tx: Transaction, keys: Annotated[ProviderKeys, Depends(_fresh_keys)]
) -> ProviderKeys:
    """Every replica forgets the provider's keys and endpoints, and fetches them again."""
    tx.signal(external.KEYS_CHANGED)
    return keys


@admin.get("admin/group-mappings")
async def list_group_mappings(db: Reader, paging: Paging) -> Page[GroupMapping]:
    return await external.list_mappings(db, paging)


@admin.change("POST", "admin/group-mappings", "group_mapping.create", 201)
async def create_group_mapping(tx: Transaction, body: requests.NewGroupMapping) -> GroupMapping:
    """It takes effect at once, by the groups that each person had at their last sign-in or refresh."""
    return await external.map_group(
        tx, body.group, await tenancy.any_place(tx, body.org_id, body.project_id), body.role
    )


@admin.change("DELETE", "admin/group-mappings/{id}", "group_mapping.delete")
async def delete_group_mapping(tx: Transaction, id: str) -> GroupMapping:
    return await external.unmap_group(tx, id)
