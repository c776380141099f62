from gpuaas.server.kit.db import Transaction


async def lock(tx: Transaction) -> None:
    """Covers the queue, claims and occupancies. It is taken before any row lock."""
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas queue'))")
