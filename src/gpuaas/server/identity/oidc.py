"""The flows of single sign-on. Their state travels sealed with the client, so any replica can finish one."""

import base64
import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import urlencode

import msgspec

from gpuaas.server.identity.external import Vouched
from gpuaas.server.identity.provider import Declined, Provider, Tokens, understood
from gpuaas.server.kit.db import Process
from gpuaas.server.kit.errors import Invalid, Unauthenticated
from gpuaas.wire.problem import Problem
from gpuaas.wire.requests import SignOnExchange
from gpuaas.wire.resources import DeviceSignOn, SignOnStart

_PATIENCE = timedelta(minutes=15)


class _Pending(msgspec.Struct, frozen=True):
    expires_at: float
    secret: str
    """The nonce or, in the device flow, the provider's device code."""
    context: str
    """The redirect URI or, in the device flow, our PKCE verifier."""
    challenge: str = ""


class _DeviceReply(msgspec.Struct, frozen=True):
    device_code: str
    user_code: str
    expires_in: int
    verification_uri: str = ""
    verification_url: str = ""
    """Google's name for it."""
    verification_uri_complete: str | None = None
    interval: int = 5


def provider_of(process: Process) -> Provider:
    if not process.settings.oidc_issuer:
        raise Invalid("This cloud has no single sign-on. Sign in with a password.", code="invalid_request")
    try:
        return process[Provider]
    except KeyError:
        process.provide(Provider(process))
        return process[Provider]


async def authorize(process: Process, redirect_uri: str, code_challenge: str) -> SignOnStart:
    metadata = await provider_of(process).metadata()
    nonce, scope = secrets.token_urlsafe(), await _scope(process)
    state = _seal(process, "code", _Pending(_deadline(process), nonce, redirect_uri, code_challenge))
    query = {
        "response_type": "code",
        "client_id": process.settings.oidc_client_id,
        "redirect_uri": redirect_uri,
        "scope": scope,
        "state": state,
        "nonce": nonce,
        "code_challenge": code_challenge,
        "code_challenge_method": "S256",
    }
    if "offline_access" in scope.split():
        # OpenID Connect Core, section 11: without it, the scope is ignored.
        query["prompt"] = "consent"
    endpoint = metadata.authorization_endpoint
    return SignOnStart(
        authorization_url=f"{endpoint}{'&' if '?' in endpoint else '?'}{urlencode(query)}", state=state
    )


async def start_device(process: Process) -> DeviceSignOn:
    provider = provider_of(process)
    if not (endpoint := (await provider.metadata()).device_authorization_endpoint):
        raise Invalid(
            "The provider has no device flow. Use `gpuaas auth login --browser`.", code="invalid_request"
        )
    verifier = secrets.token_urlsafe(32)
    with _in_our_words():
        # Keycloak asks for PKCE here too when the client requires it. Others ignore it.
        form = {
            "scope": await _scope(process),
            "code_challenge": _challenge(verifier),
            "code_challenge_method": "S256",
        }
        reply = understood(await provider.post(endpoint, **form), _DeviceReply)
    expires_at = process.clock.now().timestamp() + reply.expires_in
    return DeviceSignOn(
        device_code=_seal(process, "device", _Pending(expires_at, reply.device_code, verifier)),
        user_code=reply.user_code,
        verification_uri=reply.verification_uri_complete or reply.verification_uri or reply.verification_url,
        expires_in=reply.expires_in,
        interval=reply.interval,
    )


async def exchange(process: Process, request: SignOnExchange) -> Vouched:
    provider = provider_of(process)
    with _in_our_words():
        if request.device_code:
            pending = _open(process, "device", request.device_code)
            grant = "urn:ietf:params:oauth:grant-type:device_code"
            tokens = await provider.tokens(
                grant_type=grant, device_code=pending.secret, code_verifier=pending.context
            )
            return await _vouched(process, tokens)
        assert request.code and request.state and request.code_verifier
        pending = _open(process, "code", request.state)
        # Checked here too, since a provider that does not know PKCE would let a stolen code through.
        if _challenge(request.code_verifier) != pending.challenge:
            raise Unauthenticated(
                "token_invalid", "code_verifier is not the one that this sign-in began with."
            )
        tokens = await provider.tokens(
            grant_type="authorization_code",
            code=request.code,
            redirect_uri=pending.context,
            code_verifier=request.code_verifier,
        )
        return await _vouched(process, tokens, nonce=pending.secret)


async def refresh(process: Process, provider_token: str, subject: str) -> Vouched | None:
    """None if the provider no longer vouches for them."""
    with _in_our_words():
        try:
            tokens = await provider_of(process).tokens(
                grant_type="refresh_token", refresh_token=provider_token
            )
        except Declined as declined:
            if declined.error == "invalid_grant":
                return None
            raise
    tokens = msgspec.structs.replace(tokens, refresh_token=tokens.refresh_token or provider_token)
    return await _vouched(process, tokens, subject=subject)


async def _vouched(
    process: Process, tokens: Tokens, *, nonce: str | None = None, subject: str | None = None
) -> Vouched:
    claims = await provider_of(process).claims(tokens, nonce=nonce, subject=subject)
    groups = claims.get(process.settings.oidc_groups_claim) or []
    email = claims.get("email") if claims.get("email_verified") is True else None
    return Vouched(
        subject=claims["sub"],
        name=str(claims.get("preferred_username") or claims.get("email") or claims["sub"]),
        email=email if isinstance(email, str) else None,
        groups=[str(group) for group in (groups if isinstance(groups, list) else [groups])],
        provider_token=tokens.refresh_token,
    )


async def _scope(process: Process) -> str:
    """Some providers refuse a scope that they do not list."""
    listed = (await provider_of(process).metadata()).scopes_supported or ()
    optional = [scope for scope in ("offline_access", "groups") if scope in listed]
    return process.settings.oidc_scopes or " ".join(["openid", "profile", "email", *optional])


@contextmanager
def _in_our_words() -> Iterator[None]:
    try:
        yield
    except Declined as declined:
        if declined.error in ("authorization_pending", "slow_down"):
            raise Invalid("Not approved yet. Ask again after the interval.", code=declined.error) from None
        raise Unauthenticated(
            "token_invalid", f"The identity provider said no: {declined}. Sign in again."
        ) from None


def _challenge(verifier: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


def _deadline(process: Process) -> float:
    return (process.clock.now() + _PATIENCE).timestamp()


def _seal(process: Process, flow: str, pending: _Pending) -> str:
    sealed = process.keyring.seal(f"oidc {flow}", msgspec.msgpack.encode(pending))
    return base64.urlsafe_b64encode(sealed).decode().rstrip("=")


def _open(process: Process, flow: str, text: str) -> _Pending:
    try:
        opened = process.keyring.open(f"oidc {flow}", base64.urlsafe_b64decode(text + "=="))
    except (Problem, ValueError):
        raise Unauthenticated("token_invalid", "This sign-in did not begin here. Start it again.") from None
    pending = msgspec.msgpack.decode(opened, type=_Pending)
    if pending.expires_at < process.clock.now().timestamp():
        raise Unauthenticated("token_expired", "This sign-in took too long. Start it again.")
    return pending
