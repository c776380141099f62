"""How much a project stores, and may. What an upload has reserved counts from its start."""

from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.policy import keys, values
from gpuaas.wire.storage import StorageUsage


async def lock(tx: Transaction, project_id: str) -> None:
    """Before any look at the project's files that leads to a change."""
    await tx.execute(
        "INSERT INTO storage_usage AS u VALUES ($1) ON CONFLICT (project_id) DO UPDATE SET entries = u.entries",
        project_id,
    )


async def usage(db: Reader, caller: Caller) -> StorageUsage:
    """Uploads to a path count only for what they would add to the file that is there."""
    row = await db.one(
        """SELECT coalesce(sum(used_bytes), 0)::bigint AS used_bytes, coalesce(sum(entries), 0)::bigint AS entries,
               (SELECT coalesce(sum(greatest(0, u.bytes - coalesce(e.size_bytes, 0))), 0)::bigint
                FROM (SELECT path, sum(reserved_bytes) AS bytes FROM loose_objects
                      WHERE project_id = $1 AND path IS NOT NULL AND due_at > $2 GROUP BY path) u
                    LEFT JOIN storage_entries e ON e.project_id = $1 AND e.path = u.path) AS uploading_bytes
           FROM storage_usage WHERE project_id = $1""",
        *(caller.project_id, db.now()),
    )
    policies, scope = await values.current(db), (caller.org_id, caller.project_id)
    return StorageUsage(
        **row,
        quota_bytes=policies.get(keys.STORAGE_QUOTA, *scope),
        max_entries=policies.get(keys.STORAGE_ENTRIES, *scope),
    )


def free_bytes(used: StorageUsage) -> int:
    return max(0, used.quota_bytes - used.used_bytes - used.uploading_bytes)


def require_room(used: StorageUsage, more_bytes: int, more_entries: int) -> None:
    """A project that is over a lowered limit can still do whatever adds nothing."""
    if more_bytes > free_bytes(used):
        under_way = f", and uploads under way hold {used.uploading_bytes:,}" if used.uploading_bytes else ""
        raise Conflict(
            "quota_exceeded",
            f"This does not fit in the project's {used.quota_bytes:,} bytes ({keys.STORAGE_QUOTA.name}): "
            f"{used.used_bytes:,} are used{under_way}. Delete some files, or ask an admin for more.",
            policy=keys.STORAGE_QUOTA.name,
            limit=used.quota_bytes,
        )
    if more_entries > max(0, used.max_entries - used.entries):
        raise Conflict(
            "quota_exceeded",
            f"The project may have {used.max_entries:,} files and folders ({keys.STORAGE_ENTRIES.name}). "
            "Delete some, pack them into an archive, or ask an admin for more.",
            policy=keys.STORAGE_ENTRIES.name,
            limit=used.max_entries,
        )


async def count(tx: Transaction, caller: Caller, more_bytes: int, more_entries: int) -> None:
    """Under the lock, with each change to the files."""
    if more_bytes > 0 or more_entries > 0:
        require_room(await usage(tx, caller), more_bytes, more_entries)
    tx.write(
        "UPDATE storage_usage SET used_bytes = used_bytes + $2, entries = entries + $3 WHERE project_id = $1",
        *(caller.project_id, more_bytes, more_entries),
    )
