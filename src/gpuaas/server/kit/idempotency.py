"""A repeated request gets the first reply, and has no effect of its own.

The record is inserted first, in the change's own transaction. A simultaneous repeat blocks on that row until
the first commits or rolls back, so there is no in-progress state for a crash to leave behind.
"""

import hashlib
from dataclasses import dataclass
from datetime import timedelta

import msgspec

from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.kit.errors import Conflict

_LIFETIME = timedelta(hours=24)


class Reply(msgspec.Struct, frozen=True):
    status: int
    body: bytes


@dataclass(frozen=True)
class Key:
    scope: bytes
    request: bytes

    @classmethod
    def of(cls, scope: tuple[str | None, ...], request: object) -> "Key":
        return cls(_digest(scope), _digest(request))


def _digest(value: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).digest()


async def begin(tx: Transaction, key: Key) -> Reply | None:
    """Take the key, or return the reply of whoever took it first."""
    now = tx.now()
    if await tx.value(
        """INSERT INTO idempotency_keys AS k (scope, expires_at) VALUES ($1, $2)
           ON CONFLICT (scope) DO UPDATE SET expires_at = $2 WHERE k.expires_at <= $3 RETURNING true""",
        *(key.scope, now + _LIFETIME, now),
    ):
        return None
    sealed = await tx.value("SELECT sealed FROM idempotency_keys WHERE scope = $1", key.scope)
    stored = tx.process.keyring.open(key.scope.hex(), sealed)
    request, reply = msgspec.msgpack.decode(stored, type=tuple[bytes, Reply])
    if request != key.request:
        raise Conflict(
            "idempotency_key_reused",
            "This Idempotency-Key was already used with another body. Use a new key for a new request.",
        )
    return reply


def finish(tx: Transaction, key: Key, reply: Reply) -> None:
    # Sealed, because a reply may hold a token, and the digest of a request a guessable password.
    sealed = tx.process.keyring.seal(key.scope.hex(), msgspec.msgpack.encode((key.request, reply)))
    tx.append("UPDATE idempotency_keys SET sealed = $2 WHERE scope = $1", key.scope, sealed)


async def forget_expired(db: Database) -> None:
    async with db.transaction() as tx:
        await tx.execute("DELETE FROM idempotency_keys WHERE expires_at <= $1", tx.now())
