"""Secrets that the install makes for itself, such as the CA's key, shared by all replicas."""

from collections.abc import Callable

from gpuaas.server.kit.db import Transaction


async def get(tx: Transaction, name: str) -> bytes | None:
    sealed = await tx.value("SELECT sealed FROM secrets WHERE name = $1", name)
    return tx.process.keyring.open(name, sealed) if sealed else None


async def put(tx: Transaction, name: str, secret: bytes) -> None:
    await tx.execute(
        "INSERT INTO secrets (name, sealed) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sealed = $2",
        *(name, tx.process.keyring.seal(name, secret)),
    )


async def get_or_create(tx: Transaction, name: str, make: Callable[[], bytes]) -> bytes:
    """Replicas that start together all get the first one's."""
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas secrets'))")
    if (secret := await get(tx, name)) is None:
        await put(tx, name, secret := make())
    return secret
