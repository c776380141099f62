"""Signing in to the console. The checks are those of `sign_in`; only the way that the token is held differs."""

from typing import Annotated

from fastapi import Depends, Request

from gpuaas.server.identity import cookies, external, sessions, sign_in_links
from gpuaas.server.identity.external import Vouched
from gpuaas.server.identity.routes.sign_in import Confirmed, PasswordHolder, SignedOn, confirm
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.routing import KeyRule, Routes
from gpuaas.wire import requests
from gpuaas.wire.sign_in import BrowserSession, SignInLink

public = Routes("identity", Access.PUBLIC)
api = Routes("identity", Access.SELF)


async def _start(
    tx: Transaction, request: Request, user_id: str, through_provider: bool, person: Vouched | None = None
) -> BrowserSession:
    token = await sessions.start_in_browser(
        tx,
        user_id,
        through_provider=through_provider,
        provider_token=person.provider_token if person else None,
    )
    return BrowserSession(user_id=user_id, csrf_token=cookies.hand_over(request, token))


@public.change("POST", "auth/browser/login", "session.start", key=KeyRule.EXEMPT)
async def login_browser(tx: Transaction, request: Request, user_id: PasswordHolder) -> BrowserSession:
    return await _start(tx, request, user_id, False)


@public.change("POST", "auth/browser/exchange", "session.start", key=KeyRule.EXEMPT)
async def finish_browser_sign_on(tx: Transaction, request: Request, person: SignedOn) -> BrowserSession:
    """Ends the code flow that `auth/oidc/authorize` began."""
    return await _start(tx, request, await external.admit(tx, person), True, person)


@api.change("POST", "auth/sign-in-links", "session.create_link", 201)
async def create_sign_in_link(tx: Transaction, caller: Caller) -> SignInLink:
    """It signs one browser in as you, within an hour, while this request's token lasts."""
    return await sign_in_links.issue(tx, caller)


@public.change("POST", "auth/browser/link", "session.start", key=KeyRule.EXEMPT)
async def redeem_sign_in_link(tx: Transaction, request: Request, body: requests.Acceptance) -> BrowserSession:
    user_id = await sign_in_links.redeem(tx, body.token)
    # The provider cannot be asked about such a sign-in, so it is as brief as any other that cannot.
    unverifiable = not tx.process.settings.local_sign_in or bool(await external.subject_of(tx, user_id))
    return await _start(tx, request, user_id, unverifiable)


async def _confirmed(request: Request) -> Confirmed:
    return await confirm(request, cookies.token_in(request.headers))


@public.change("POST", "auth/browser/renew", "session.refresh", 204, key=KeyRule.EXEMPT)
async def renew_browser_session(tx: Transaction, valid: Annotated[Confirmed, Depends(_confirmed)]) -> None:
    """After a `token_expired`. The token stays the same, since all of a browser's tabs share it."""
    if valid.person:
        await external.admit(tx, valid.person)
    await sessions.prolong(tx, valid.session, valid.refresh_token)
