"""Files on their way into an allocation, and those that it has left."""

from fastapi import Response

from gpuaas.server.allocations import kept_homes, views
from gpuaas.server.kit.access import Access, Caller, require
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import Forbidden
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.server.kit.transfers import BYTES, Upload
from gpuaas.server.storage import node_files, sent_folders
from gpuaas.wire.resources import Allocation, Page
from gpuaas.wire.volumes import NodeFile, SentFolder

api = Routes("allocations", Access.MEMBER)
admin = Routes("allocations", Access.ADMIN)


@api.upload("POST", "sent-folders", "folder.send", 201)
async def send_folder(db: Database, caller: Caller, upload: Upload) -> SentFolder:
    """A tar archive, compressed with gzip. Give its id as an allocation's `sent_folder_id` within an hour."""
    return await sent_folders.receive(db, caller, upload)


async def _readable(db: Reader, caller: Caller, reference: str) -> Allocation:
    """By those who could have opened a shell in it."""
    allocation = await views.get(db, reference, caller.project_id)
    if allocation.created_by == caller.principal_id:
        return allocation
    if allocation.site_user:
        raise Forbidden(
            "insufficient_permissions",
            f"{allocation.name} ran as the site's account {allocation.site_user}. Ask its creator for the files.",
        )
    require(caller, Access.MANAGER, "allocations:read")
    return allocation


@api.get("allocations/{id}/files")
async def list_kept_files(
    db: Database, caller: Caller, paging: Paging, id: str, path: node_files.Inside = ""
) -> Page[NodeFile]:
    """One folder's entries, by name, from the home that it left. No link is followed."""
    source = await kept_homes.source(db, await _readable(db, caller, id))
    return await node_files.list_folder(db, source, path, paging)


@api.get("allocations/{id}/files/archive", BYTES)
async def download_kept_files(
    db: Database, caller: Caller, id: str, path: node_files.Inside = ""
) -> Response:
    """A file or a folder, as a tar archive whose names start at the home."""
    allocation = await _readable(db, caller, id)
    return await node_files.download(db, await kept_homes.source(db, allocation), path, allocation.name)


@api.change("DELETE", "allocations/{id}/files", "allocation.delete_files", 204)
async def delete_kept_files(tx: Transaction, caller: Caller, id: str) -> None:
    """Before their time is up. Another's needs the role admin."""
    allocation = await views.get(tx, id, caller.project_id)
    if allocation.created_by != caller.principal_id:
        require(caller, Access.MANAGER, "allocations:write")
    await kept_homes.discard(tx, allocation)


@admin.change("DELETE", "admin/allocations/{id}/files", "allocation.force_delete_files")
async def delete_any_kept_files(tx: Transaction, id: str) -> Allocation:
    """In any project, as when a node's disk is full."""
    await kept_homes.discard(tx, await views.get(tx, id, None))
    return await views.get(tx, id, None)
