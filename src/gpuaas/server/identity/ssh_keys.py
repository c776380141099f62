"""A user's SSH public keys. They belong to no project, so they follow the user to every allocation."""

from gpuaas.server.identity import members, public_keys
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.resources import Page
from gpuaas.wire.ssh_keys import PRIVATE_KEY_GIVEN, SshKey, holds_private_key

MAX_KEYS = 100
_FIELDS = "id, name, fingerprint, public_key, created_at"


async def of_user(db: Reader, user_id: str) -> list[str]:
    """OpenSSH lines, `TYPE BASE64`, without comments or options."""
    rows = await db.rows("SELECT public_key FROM ssh_keys WHERE user_id = $1 ORDER BY id", user_id)
    return [row["public_key"] for row in rows]


async def list_own(db: Reader, paging: PageRequest, user_id: str) -> Page[SshKey]:
    rows = await db.rows(
        f"SELECT {_FIELDS} FROM ssh_keys WHERE user_id = $1 AND id > $2 ORDER BY id LIMIT $3",
        *(user_id, paging.after_id, paging.limit),
    )
    return paging.page(rows, lambda row: SshKey(**row))


async def add(tx: Transaction, user_id: str, text: str, name: str | None) -> SshKey:
    if name and holds_private_key(name):
        raise Invalid(PRIVATE_KEY_GIVEN, reason="private_key")
    key = public_keys.read(text)
    name = name or "".join(filter(str.isprintable, key.comment))[:128] or key.line.split()[0]
    await tx.execute("SELECT FROM users WHERE id = $1 FOR NO KEY UPDATE", user_id)
    held = await of_user(tx, user_id)
    if key.line in held:
        raise Conflict(
            "ssh_key_already_exists",
            f"You have the key {key.fingerprint} already. `gpuaas ssh-keys list` shows yours.",
            fingerprint=key.fingerprint,
        )
    if len(held) >= MAX_KEYS:
        raise Conflict(
            "quota_exceeded", f"The limit is {MAX_KEYS} SSH keys. Remove one first.", limit=MAX_KEYS
        )
    row = await tx.one(
        f"INSERT INTO ssh_keys (user_id, {_FIELDS}) VALUES ($1, $2, $3, $4, $5, $6) RETURNING {_FIELDS}",
        *(user_id, new_id(), name, key.fingerprint, key.line, tx.now()),
    )
    tx.noted["fingerprint"] = key.fingerprint
    return SshKey(**row)


async def remove(tx: Transaction, user_id: str, key_id: str) -> None:
    fingerprint = await tx.value(
        "DELETE FROM ssh_keys WHERE id = $1 AND user_id = $2 RETURNING fingerprint",
        id_or_none(key_id),
        user_id,
    )
    if not fingerprint:
        raise NotFound("ssh_key", id_or_none(key_id), "`gpuaas ssh-keys list` shows yours, with their ids.")
    tx.noted["fingerprint"] = fingerprint
    tx.signal(members.ACCESS_CHANGED)
