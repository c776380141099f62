"""Shared file systems that the operator has mounted on nodes, and on which projects may put volumes."""

from gpuaas.server.fleet.skus import open_to
from gpuaas.server.identity import tenancy
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.storage import exposure
from gpuaas.wire.resources import Page
from gpuaas.wire.volume_requests import NewFileSystem
from gpuaas.wire.volumes import FileSystemDetail

_FILE_SYSTEMS = f"""
    SELECT id, name, path, node_labels, org_ids, (SELECT count(*) FROM volumes WHERE file_system_id = f.id) AS volumes
    FROM file_systems f WHERE {open_to("f", "$1")}"""


async def add(tx: Transaction, new: NewFileSystem) -> FileSystemDetail:
    await tenancy.require_orgs(tx, new.org_ids)
    await exposure.require_unseen(tx, new.path)
    if not await tx.value(
        """INSERT INTO file_systems (id, name, path, node_labels, org_ids, created_at)
           VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING true""",
        *(new_id(), new.name, new.path, new.node_labels, new.org_ids, tx.now()),
    ):
        raise Conflict(
            "file_system_already_exists", f"There is a file system '{new.name}'. Choose another name."
        )
    return await find(tx, new.name, None)


async def find(tx: Transaction, reference: str, org_id: str | None) -> FileSystemDetail:
    """It is locked, so that it cannot go while a volume is put on it."""
    row = await tx.row(
        f"{_FILE_SYSTEMS} AND (id = $2 OR lower(name) = lower($3)) FOR NO KEY UPDATE",
        *(org_id, id_or_none(reference), reference),
    )
    if not row:
        raise NotFound(
            "file_system", reference, "`gpuaas volumes file-systems` shows those that you can use."
        )
    return _present(row)


async def remove(tx: Transaction, reference: str) -> None:
    found = await find(tx, reference, None)
    if await tx.value("SELECT true FROM volumes WHERE file_system_id = $1 LIMIT 1", found.id):
        raise Conflict(
            "file_system_in_use",
            f"{found.name} holds volumes, which `gpuaas admin volumes list` shows, or deleted ones that no node "
            "has erased yet. Have them deleted first.",
        )
    tx.write("DELETE FROM file_systems WHERE id = $1", found.id)


async def list_all(db: Reader, paging: PageRequest, org_id: str | None) -> Page[FileSystemDetail]:
    rows = await db.rows(
        f"{_FILE_SYSTEMS} AND id > $2 ORDER BY id LIMIT $3", org_id, paging.after_id, paging.limit
    )
    return paging.page(rows, _present)


def _present(row: Row) -> FileSystemDetail:
    return FileSystemDetail(**row)
