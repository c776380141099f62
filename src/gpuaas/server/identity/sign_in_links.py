"""A link that signs one browser in, as whoever asked for it."""

from datetime import timedelta

from gpuaas.server.identity import tokens
from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.kit.errors import Unauthenticated
from gpuaas.wire.sign_in import SignInLink

_LIFETIME = timedelta(hours=1)


async def issue(tx: Transaction, caller: Caller) -> SignInLink:
    secret, expires_at = tokens.new_secret("gpul"), tx.now() + _LIFETIME
    await tx.execute(
        "INSERT INTO sign_in_links (sha256, token_id, expires_at) VALUES ($1, $2, $3)",
        *(tokens.digest(secret), caller.token_id, expires_at),
    )
    # In the fragment, which reaches no server's log.
    return SignInLink(user_id=caller.principal_id, path=f"/sign-in#token={secret}", expires_at=expires_at)


async def redeem(tx: Transaction, secret: str) -> str:
    """The user's id."""
    row = await tx.row(
        """DELETE FROM sign_in_links l USING tokens t WHERE l.sha256 = $1 AND l.expires_at > $2 AND t.id = l.token_id
           RETURNING t.id, t.principal_id""",
        *(tokens.digest(secret), tx.now()),
    )
    if not row or not await tokens.lasts(tx, row["id"]):
        raise Unauthenticated(
            "token_invalid", "This link is used or has expired. `gpuaas console` prints a new one."
        )
    return str(row["principal_id"])


async def forget_expired(db: Database) -> None:
    async with db.transaction() as tx:
        await tx.execute("DELETE FROM sign_in_links WHERE expires_at < $1", tx.now())
