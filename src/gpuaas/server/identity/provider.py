"""The OpenID Connect provider, as this replica knows it: its endpoints, its keys, and whom its tokens vouch for."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote_plus

import httpx
import msgspec
import structlog
from joserfc import jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError, JoseError
from joserfc.jwk import KeySet
from joserfc.jws import JWSRegistry

from gpuaas.server.identity.external import KEYS_CHANGED
from gpuaas.server.kit.db import Process
from gpuaas.server.kit.errors import Unauthenticated, Unavailable

log = structlog.get_logger()
T = TypeVar("T")
_KEEP_SECONDS = 3600
_LEEWAY_SECONDS = 60
# Never `none`, nor one whose key is the client's secret.
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + [
    "EdDSA",
    "Ed25519",
]


class Metadata(msgspec.Struct, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    device_authorization_endpoint: str | None = None
    scopes_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)


class Tokens(msgspec.Struct, frozen=True):
    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None


class Declined(Exception):
    """The provider answered with an OAuth error."""

    def __init__(self, error: str, description: str) -> None:
        super().__init__(f"{error} ({description})" if description else error)
        self.error = error


@dataclass(frozen=True)
class _Known:
    metadata: Metadata
    keys: KeySet
    fetched_at: float


class Provider:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._settings = process.settings
        self._changed = process.signals.subscribe(KEYS_CHANGED)
        self._known: _Known | None = None
        self._fetching = asyncio.Lock()
        self._tls = httpx.create_ssl_context()

    async def metadata(self) -> Metadata:
        return (await self._know(time.monotonic() - _KEEP_SECONDS)).metadata

    async def refetch(self) -> list[str]:
        """The ids of the keys."""
        return [key.kid or "" for key in (await self._know(time.monotonic())).keys]

    async def post(self, url: str, **form: str) -> Any:
        """As our client."""
        client_id, secret = self._settings.oidc_client_id, self._settings.oidc_client_secret
        basic = (
            secret and "client_secret_basic" in (await self.metadata()).token_endpoint_auth_methods_supported
        )
        form |= {"client_id": client_id} | ({"client_secret": secret} if secret and not basic else {})
        auth = (quote_plus(client_id), quote_plus(secret)) if basic else None
        return await self._ask("POST", url, data=form, auth=auth)

    async def tokens(self, **form: str) -> Tokens:
        return understood(await self.post((await self.metadata()).token_endpoint, **form), Tokens)

    async def claims(
        self, tokens: Tokens, *, nonce: str | None = None, subject: str | None = None
    ) -> dict[str, Any]:
        """The ID token's, once verified, over the user info's. A refresh knows its `subject`, and needs no ID token."""
        if tokens.id_token:
            claims = await self._verified(tokens.id_token, nonce, subject)
        elif subject:
            claims = {"sub": subject}
        else:
            raise _unaccepted("it sent no ID token")
        if url := (await self.metadata()).userinfo_endpoint:
            more = await self._ask("GET", url, headers={"Authorization": f"Bearer {tokens.access_token}"})
            if more.get("sub") != claims["sub"]:
                raise _unaccepted("its user info is about someone else")
            claims = more | claims
        return claims

    async def _verified(self, id_token: str, nonce: str | None, subject: str | None) -> dict[str, Any]:
        client_id, began = self._settings.oidc_client_id, time.monotonic()
        registry = JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
        try:
            known = await self._know(began - _KEEP_SECONDS)
            try:
                claims = jwt.decode(id_token, known.keys, registry=registry).claims
            except (InvalidKeyIdError, BadSignatureError):
                # The keys may have been rotated. The token came from the provider, so a stranger cannot force this.
                claims = jwt.decode(id_token, (await self._know(began)).keys, registry=registry).claims
            jwt.JWTClaimsRegistry(
                now=int(self._process.clock.now().timestamp()),
                leeway=_LEEWAY_SECONDS,
                iss={"essential": True, "value": known.metadata.issuer},
                aud={"essential": True, "value": client_id},
                azp={"value": client_id},
                exp={"essential": True},
                sub={"essential": True, "value": subject} if subject else {"essential": True},
                nonce={"essential": True, "value": nonce} if nonce else {"essential": False},
            ).validate(claims)
        except (JoseError, ValueError) as error:
            raise _unaccepted(f"its ID token failed a check ({error})") from None
        return claims

    async def _know(self, since: float) -> _Known:
        async with self._fetching:
            if self._changed.is_set():
                self._changed.clear()
                self._known = None
            if self._known is None or self._known.fetched_at < since:
                began, issuer = time.monotonic(), self._settings.oidc_issuer.rstrip("/")
                metadata = understood(
                    await self._ask("GET", f"{issuer}/.well-known/openid-configuration"), Metadata
                )
                if metadata.issuer.rstrip("/") != issuer:
                    raise _trouble(f"it calls itself {metadata.issuer}, and oidc_issuer must match that")
                try:
                    keys = KeySet.import_key_set(await self._ask("GET", metadata.jwks_uri))
                except (JoseError, KeyError, TypeError, ValueError) as error:
                    raise _trouble(f"its keys cannot be read: {error!r}") from None
                self._known = _Known(metadata, keys, began)
            return self._known

    async def _ask(self, method: str, url: str, **options: Any) -> Any:
        try:
            async with httpx.AsyncClient(timeout=10, verify=self._tls) as http:
                response = await http.request(method, url, **options)
            document = understood(response.json(), dict[str, Any])
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise _trouble(f"{url}: {error!r}") from None
        if method == "POST" and response.status_code < 500 and "error" in document:
            raise Declined(str(document["error"]), str(document.get("error_description", ""))[:200])
        if not response.is_success:
            raise _trouble(f"{url} answered {response.status_code}")
        return document


def understood(document: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _trouble(f"its answer is not as the standard has it: {error}") from None


def _trouble(cause: str) -> Unavailable:
    log.warning("the identity provider failed", cause=cause)
    return Unavailable("The identity provider is not answering properly. Try again, or tell the operator.")


def _unaccepted(cause: str) -> Unauthenticated:
    return Unauthenticated(
        "token_invalid", f"The provider's answer was not accepted: {cause}. Tell the operator."
    )
