"""A sign-in: a brief access token, and a refresh token that works once and buys the next pair."""

from dataclasses import dataclass
from datetime import timedelta

from gpuaas.server.identity import members, tokens
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import Unauthenticated
from gpuaas.server.kit.ids import new_id
from gpuaas.server.policy import keys, values
from gpuaas.wire.resources import Session

_UNVERIFIABLE = timedelta(hours=12)
"""The longest sign-in through a provider that gave no refresh token, and so cannot be asked again."""


@dataclass(frozen=True)
class Stored:
    id: str
    user_id: str
    provider_token: str | None


def _ended() -> Unauthenticated:
    return Unauthenticated("token_invalid", "This sign-in has ended. Run `gpuaas auth login`.")


async def start(
    tx: Transaction, user_id: str, *, through_provider: bool = False, provider_token: str | None = None
) -> Session:
    placeholder = tokens.new_secret("gpur")
    session = await _insert(tx, user_id, "sign-in", placeholder, through_provider, provider_token)
    return await renew(tx, session, placeholder)


async def start_in_browser(
    tx: Transaction, user_id: str, *, through_provider: bool, provider_token: str | None
) -> str:
    """One token in two halves, which is its own refresh token."""
    token = f"{tokens.new_secret('gpub')}.{tokens.new_secret('gpux')}"
    await prolong(tx, await _insert(tx, user_id, "console", token, through_provider, provider_token), token)
    return token


async def _insert(
    tx: Transaction, user_id: str, name: str, token: str, through_provider: bool, provider_token: str | None
) -> Stored:
    # Shared until the commit, so that a user who is being disabled does not slip a new token in.
    if await tx.value("SELECT disabled_at FROM principals WHERE id = $1 FOR SHARE", user_id):
        raise Unauthenticated("token_invalid", "This account is disabled. Ask an admin.").about(user_id)
    lifetime = timedelta(seconds=(await values.current(tx)).get(keys.SESSION_LIFETIME))
    if through_provider and not provider_token:
        lifetime = min(lifetime, _UNVERIFIABLE)
    session_id = new_id()
    await tx.execute(
        """INSERT INTO tokens (id, principal_id, kind, name, sha256, refresh_sha256, created_at, refresh_expires_at)
           VALUES ($1, $2, $3, $4, $5, $5, $6, $7)""",
        *(session_id, user_id, "sso" if through_provider else "session", name, tokens.digest(token)),
        *(tx.now(), tx.now() + lifetime),
    )
    return Stored(session_id, user_id, provider_token)


async def find(db: Reader, refresh_token: str) -> Stored:
    row = await db.row(
        """SELECT id, principal_id, sealed_provider_token FROM tokens
           WHERE refresh_sha256 = $1 AND refresh_expires_at > $2 AND (kind = 'sso' OR $3)""",
        *(tokens.digest(refresh_token), db.now(), db.process.settings.local_sign_in),
    )
    if not row:
        raise _ended()
    session_id, user_id, sealed = row
    return Stored(session_id, user_id, sealed and db.process.keyring.open(session_id, sealed).decode())


async def renew(tx: Transaction, session: Stored, refresh_token: str) -> Session:
    return await _replace(tx, session, refresh_token, tokens.new_secret("gput"), tokens.new_secret("gpur"))


async def prolong(tx: Transaction, session: Stored, token: str) -> None:
    await _replace(tx, session, token, token, token)


async def _replace(
    tx: Transaction, session: Stored, refresh_token: str, access: str, refresh: str
) -> Session:
    tx.actor_id = session.user_id
    lifetime = timedelta(seconds=(await values.current(tx)).get(keys.ACCESS_TOKEN_LIFETIME))
    sealed = session.provider_token and tx.process.keyring.seal(session.id, session.provider_token.encode())
    row = await tx.row(
        """UPDATE tokens SET sha256 = $2, refresh_sha256 = $3, expires_at = least($4, refresh_expires_at),
               sealed_provider_token = $5
           WHERE refresh_sha256 = $1 RETURNING expires_at, refresh_expires_at""",
        *(*map(tokens.digest, (refresh_token, access, refresh)), tx.now() + lifetime, sealed),
    )
    if not row:
        raise _ended()
    return Session(access_token=access, token_type="Bearer", refresh_token=refresh, **row)


async def end(db: Database, session: Stored, refresh_token: str) -> Unauthenticated:
    """Unless it was refreshed meanwhile. Gives the refusal to raise."""
    async with db.transaction() as tx:
        await tx.execute("DELETE FROM tokens WHERE refresh_sha256 = $1", tokens.digest(refresh_token))
        tx.signal(members.ACCESS_CHANGED)
    return _ended().about(session.user_id)


async def end_others(tx: Transaction, user_id: str, keep_token_id: str) -> None:
    await tx.execute(
        "DELETE FROM tokens WHERE principal_id = $1 AND kind IN ('session', 'sso') AND id <> $2",
        user_id,
        keep_token_id,
    )
    tx.signal(members.ACCESS_CHANGED)


async def forget_ended(db: Database) -> None:
    """An expired token is kept for a month, so that its holder is told why it fails."""
    async with db.transaction() as tx:
        cutoff = tx.now() - timedelta(days=30)
        await tx.execute("DELETE FROM tokens WHERE coalesce(refresh_expires_at, expires_at) < $1", cutoff)
        await tx.execute("DELETE FROM invitations WHERE expires_at < $1", tx.now())
