"""A project's files and folders. They are rows, so a path never reaches a disk, and each change is atomic."""

import base64
from dataclasses import dataclass

from gpuaas.server.kit import jobs
from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid, NotFound
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.storage import file_quota, orphans
from gpuaas.wire.resources import Page
from gpuaas.wire.storage import StorageEntry
from gpuaas.wire.storage_paths import MAX_PATH_BYTES, folders_above, name_of

# `0` follows `/`, so the range is all that lies in the folder.
_AT_OR_BELOW = "project_id = $1 AND (path = $2 OR path >= $2 || '/' AND path < $2 || '0')"


@dataclass(frozen=True)
class Spot:
    """What stands at a path, and the folders that are missing above it."""

    taken_by: Row | None
    missing_folders: list[str]

    @property
    def old_bytes(self) -> int:
        return self.taken_by["size_bytes"] if self.taken_by else 0

    @property
    def more_entries(self) -> int:
        return 0 if self.taken_by else 1 + len(self.missing_folders)


def _present(row: Row) -> StorageEntry:
    return StorageEntry(
        path=row["path"],
        name=name_of(row["path"]),
        is_folder=row["object_id"] is None,
        size_bytes=row["size_bytes"],
        modified_at=row["modified_at"],
    )


def _taken(row: Row, advice: str) -> Conflict:
    kind = "file" if row["object_id"] else "folder"
    return Conflict(f"{kind}_already_exists", f"There is a {kind} at '{row['path']}'. {advice}")


async def find(db: Reader, project_id: str, path: str) -> Row:
    row = await db.row("SELECT * FROM storage_entries WHERE project_id = $1 AND path = $2", project_id, path)
    if not row:
        raise NotFound("file", path, "`gpuaas storage ls` shows the project's files and folders.")
    return row


async def list_at(db: Reader, paging: PageRequest, project_id: str, path: str) -> Page[StorageEntry]:
    after = _name_in(paging.after(valid=_name_in))
    if path and (row := await find(db, project_id, path))["object_id"]:
        return Page(items=[_present(row)], next_cursor=None)
    # A cursor holds ASCII, and has no room for a whole path.
    rows = await db.rows(
        r"""SELECT *, translate(encode(convert_to(substr(path, length($3) + 1), 'UTF8'), 'base64'), E'\n', '') AS key
            FROM storage_entries WHERE project_id = $1 AND folder = $2 AND path > $3 || $4 ORDER BY path LIMIT $5""",
        *(project_id, path, path and f"{path}/", after, paging.limit),
    )
    return paging.page(rows, _present, key="key")


def _name_in(key: str) -> str:
    try:
        return base64.b64decode(key, validate=True).decode().replace("\0", "")
    except ValueError:
        return ""


async def _spot(db: Reader, project_id: str, path: str) -> Spot:
    above = folders_above(path)
    rows = await db.rows(
        "SELECT * FROM storage_entries WHERE project_id = $1 AND path = ANY($2)", project_id, [*above, path]
    )
    found = {row["path"]: row for row in rows}
    taken_by = found.pop(path, None)
    if in_the_way := next((row for row in found.values() if row["object_id"]), None):
        raise _taken(in_the_way, "It cannot be a folder too. Choose another path.")
    return Spot(taken_by, [folder for folder in above if folder not in found])


async def spot_for_file(db: Reader, project_id: str, path: str) -> Spot:
    spot = await _spot(db, project_id, path)
    if spot.taken_by and not spot.taken_by["object_id"]:
        raise _taken(spot.taken_by, "Add the file's name to the path.")
    return spot


def _add_folders(tx: Transaction, project_id: str, paths: list[str]) -> None:
    if paths:
        tx.write(
            """INSERT INTO storage_entries (project_id, path, size_bytes, modified_at)
               SELECT $1, unnest($2::text[]), 0, $3""",
            *(project_id, paths, tx.now()),
        )


async def put_file(
    tx: Transaction, caller: Caller, path: str, object_id: str, size_bytes: int
) -> StorageEntry:
    """Under the lock. The old file is whole until this commits."""
    spot = await spot_for_file(tx, caller.project_id, path)
    await file_quota.count(tx, caller, size_bytes - spot.old_bytes, spot.more_entries)
    _add_folders(tx, caller.project_id, spot.missing_folders)
    if spot.taken_by:
        await orphans.add(tx, caller.project_id, [spot.taken_by["object_id"]])
    row = await tx.one(
        """INSERT INTO storage_entries (project_id, path, object_id, size_bytes, modified_at)
           VALUES ($1, $2, $3, $4, $5) ON CONFLICT (project_id, path)
           DO UPDATE SET object_id = $3, size_bytes = $4, modified_at = $5 RETURNING *""",
        *(caller.project_id, path, object_id, size_bytes, tx.now()),
    )
    return _present(row)


async def make_folder(tx: Transaction, caller: Caller, path: str) -> StorageEntry:
    await file_quota.lock(tx, caller.project_id)
    spot = await _spot(tx, caller.project_id, path)
    if not spot.taken_by:
        await file_quota.count(tx, caller, 0, spot.more_entries)
        _add_folders(tx, caller.project_id, [*spot.missing_folders, path])
    elif spot.taken_by["object_id"]:
        raise _taken(spot.taken_by, "Choose another path.")
    return _present(await find(tx, caller.project_id, path))


async def rename(tx: Transaction, caller: Caller, path: str, to: str, overwrite: bool) -> StorageEntry:
    project_id = caller.project_id
    await file_quota.lock(tx, project_id)
    source = await find(tx, project_id, path)
    if to == path:
        return _present(source)
    spot = await _spot(tx, project_id, to)
    if path in folders_above(to):
        raise Invalid("A folder cannot be moved into itself. Choose another path.")
    if spot.taken_by:
        both_files = source["object_id"] and spot.taken_by["object_id"]
        if not (both_files and overwrite):
            raise _taken(
                spot.taken_by,
                f"Choose another path{', or add --overwrite (overwrite=true)' if both_files else ''}.",
            )
        await _remove(tx, caller, to)
    longest = await tx.value(
        f"SELECT max(octet_length(path)) FROM storage_entries WHERE {_AT_OR_BELOW}", project_id, path
    )
    if longest - len(path.encode()) + len(to.encode()) > MAX_PATH_BYTES:
        raise Invalid(
            f"A path in the folder would pass the limit of {MAX_PATH_BYTES} bytes. Choose a shorter one."
        )
    await file_quota.count(tx, caller, 0, len(spot.missing_folders))
    _add_folders(tx, project_id, spot.missing_folders)
    tx.write(
        f"UPDATE storage_entries SET path = $3 || substr(path, length($2) + 1) WHERE {_AT_OR_BELOW}",
        *(project_id, path, to),
    )
    return _present(await find(tx, project_id, to))


async def delete(tx: Transaction, caller: Caller, path: str, recursive: bool) -> None:
    await file_quota.lock(tx, caller.project_id)
    await find(tx, caller.project_id, path)
    if not recursive and await tx.value(
        "SELECT EXISTS (SELECT FROM storage_entries WHERE project_id = $1 AND folder = $2)",
        caller.project_id,
        path,
    ):
        raise Conflict(
            "folder_not_empty", f"'{path}' is not empty. To delete all in it too, add -r, or recursive=true."
        )
    await _remove(tx, caller, path)


async def _remove(tx: Transaction, caller: Caller, path: str) -> None:
    size_bytes, entries = await tx.one(
        f"""WITH gone AS (DELETE FROM storage_entries WHERE {_AT_OR_BELOW} RETURNING object_id, size_bytes),
                loose AS (INSERT INTO loose_objects (id, project_id, due_at)
                          SELECT object_id, $1, $3 FROM gone WHERE object_id IS NOT NULL)
            SELECT sum(size_bytes)::bigint, count(*) FROM gone""",
        *(caller.project_id, path, tx.now()),
    )
    await file_quota.count(tx, caller, -size_bytes, -entries)
    await jobs.enqueue(tx, orphans.JOB)
    tx.noted |= {"deleted_bytes": size_bytes, "deleted_entries": entries}
