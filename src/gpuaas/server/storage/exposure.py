"""A shared file system holds many projects' volumes, so no sandbox may be shown its folder."""

from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.errors import Invalid
from gpuaas.wire import mounts


async def _lock(tx: Transaction) -> None:
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('gpuaas host mounts'))")


async def require_unseen(tx: Transaction, file_system_path: str) -> None:
    await _lock(tx)
    rows = await tx.rows(
        "SELECT source FROM host_mounts UNION SELECT home FROM site_users WHERE home IS NOT NULL"
    )
    for shown in (*mounts.SYSTEM_FOLDERS, *(row[0] for row in rows)):
        if mounts.overlap(file_system_path, shown):
            raise Invalid(
                f"path: overlaps {shown}, which workloads can see. Choose a folder apart from that."
            )


async def require_no_volumes(tx: Transaction, field: str, shown: str) -> None:
    await _lock(tx)
    for name, path in await tx.rows("SELECT name, path FROM file_systems"):
        if mounts.overlap(shown, path):
            raise Invalid(
                f"{field}: overlaps {path}, where the file system {name} keeps volumes. Choose another."
            )
