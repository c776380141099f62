"""An upload goes to a new object, and takes its path only when it is whole.

Meanwhile it holds a lease on its share of the quota. If its server dies, the lease runs out and `orphans` cleans up.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta

from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import UNREACHABLE, Database, Transaction
from gpuaas.server.kit.errors import RateLimited, Unavailable
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.transfers import Upload
from gpuaas.server.storage import file_quota, files, objects, orphans
from gpuaas.wire.storage import StorageEntry

MAX_AT_ONCE = 32
"""Each holds buffers in the server's memory."""
_LEASE, _RENEW_AFTER = timedelta(minutes=5), timedelta(minutes=1)
_MOST_AHEAD_BYTES = 64 * 1024 * 1024


async def receive(db: Database, caller: Caller, path: str, upload: Upload) -> StorageEntry:
    lease = _Lease(db, caller, path)
    await lease.take(upload.size_bytes or 0)
    try:
        key = orphans.key_of(caller.project_id, lease.object_id)
        size_bytes = await objects.put(db.process, key, lease.cover(upload.chunks()), upload.size_bytes)
        return await upload.finish(lambda tx: lease.become_file(tx, size_bytes))
    except BaseException:
        with suppress(*UNREACHABLE):
            await asyncio.shield(lease.give_up())
        raise


class _Lease:
    def __init__(self, db: Database, caller: Caller, path: str) -> None:
        self._db, self._caller, self._path = db, caller, path
        self.object_id = new_id()
        self._reserved_bytes = 0
        self._renewed_at = db.now()

    async def take(self, size_bytes: int) -> None:
        """Refuses whatever can be known before the first byte."""
        project_id = self._caller.project_id
        async with self._db.transaction() as tx:
            await file_quota.lock(tx, project_id)
            under_way = await tx.value(
                "SELECT count(*) FROM loose_objects WHERE project_id = $1 AND path IS NOT NULL AND due_at > $2",
                *(project_id, tx.now()),
            )
            if under_way >= MAX_AT_ONCE:
                raise RateLimited(
                    "rate_limited",
                    f"The limit is {MAX_AT_ONCE} uploads at once in a project. Try again when one has ended.",
                    limit=MAX_AT_ONCE,
                    retry_after=5,
                )
            tx.write(
                "INSERT INTO loose_objects (id, project_id, path, due_at) VALUES ($1, $2, $3, $4)",
                *(self.object_id, project_id, self._path, tx.now() + _LEASE),
            )
            await self._reserve(tx, size_bytes)

    async def cover(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """A body of unknown size reserves as it comes, a little ahead, so that few chunks need a transaction."""
        size_bytes = 0
        async for chunk in chunks:
            size_bytes += len(chunk)
            outgrown = size_bytes > self._reserved_bytes
            if outgrown or self._db.now() - self._renewed_at > _RENEW_AFTER:
                async with self._db.transaction() as tx:
                    await file_quota.lock(tx, self._caller.project_id)
                    if outgrown:
                        await self._reserve(tx, size_bytes, min(size_bytes // 4, _MOST_AHEAD_BYTES))
                    else:
                        await self._renew(tx)
            yield chunk

    async def _reserve(self, tx: Transaction, needed_bytes: int, ahead_bytes: int = 0) -> None:
        project_id = self._caller.project_id
        spot = await files.spot_for_file(tx, project_id, self._path)
        used = await file_quota.usage(tx, self._caller)
        at_path = await tx.value(
            """SELECT coalesce(sum(reserved_bytes), 0)::bigint FROM loose_objects
               WHERE project_id = $1 AND path = $2 AND due_at > $3""",
            *(project_id, self._path, tx.now()),
        )
        covered_bytes = self._reserved_bytes + max(0, spot.old_bytes - at_path)
        file_quota.require_room(used, needed_bytes - covered_bytes, spot.more_entries)
        self._reserved_bytes = min(needed_bytes + ahead_bytes, covered_bytes + file_quota.free_bytes(used))
        await self._renew(tx)

    async def _renew(self, tx: Transaction) -> None:
        self._renewed_at = now = tx.now()
        if not await tx.value(
            """UPDATE loose_objects SET reserved_bytes = $2, due_at = $3
               WHERE id = $1 AND path IS NOT NULL AND due_at > $4 RETURNING true""",
            *(self.object_id, self._reserved_bytes, now + _LEASE, now),
        ):
            raise _lapsed()

    async def become_file(self, tx: Transaction, size_bytes: int) -> StorageEntry:
        await file_quota.lock(tx, self._caller.project_id)
        if not await tx.value(
            "DELETE FROM loose_objects WHERE id = $1 AND path IS NOT NULL RETURNING true", self.object_id
        ):
            raise _lapsed()
        tx.noted["size_bytes"] = size_bytes
        return await files.put_file(tx, self._caller, self._path, self.object_id, size_bytes)

    async def give_up(self) -> None:
        async with self._db.transaction() as tx:
            await file_quota.lock(tx, self._caller.project_id)
            # A commit whose answer was lost may have made it a file after all.
            if not await tx.value("SELECT true FROM storage_entries WHERE object_id = $1", self.object_id):
                await orphans.add(tx, self._caller.project_id, [self.object_id])


def _lapsed() -> Unavailable:
    return Unavailable("The upload stalled for too long, so nothing was stored. Send it again.")
