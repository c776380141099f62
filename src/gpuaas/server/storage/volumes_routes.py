from typing import Annotated

from fastapi import Query, Response

from gpuaas.server.kit.access import Access, Caller, require
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.server.kit.transfers import BYTES, Upload
from gpuaas.server.storage import file_systems, node_files, volumes, volumes_files, volumes_uploads
from gpuaas.wire.resources import Page
from gpuaas.wire.volume_requests import NewFileSystem, NewVolume, VolumeChange
from gpuaas.wire.volumes import FileSystem, FileSystemDetail, NodeFile, Volume

api = Routes("volumes", Access.VIEWER)
admin = Routes("volumes", Access.ADMIN)


@api.change("POST", "volumes", "volume.create", 201, access=Access.MEMBER)
async def create_volume(tx: Transaction, caller: Caller, body: NewVolume) -> Volume:
    """It is charged from now until it is deleted, mounted or not."""
    return await volumes.get(tx, await volumes.create(tx, caller, body), caller.project_id)


@api.get("volumes")
async def list_volumes(db: Reader, caller: Caller, paging: Paging) -> Page[Volume]:
    return await volumes.list_volumes(db, paging, caller.project_id)


@api.get("volumes/{id}")
async def get_volume(db: Reader, caller: Caller, id: str) -> Volume:
    """By id or name."""
    return await volumes.get(db, id, caller.project_id)


@api.change("PATCH", "volumes/{id}", "volume.resize", access=Access.MEMBER)
async def resize_volume(tx: Transaction, caller: Caller, id: str, body: VolumeChange) -> Volume:
    """No file is touched."""
    await volumes.resize(tx, caller, (await get_volume(tx, caller, id)).id, body.size_gib)
    return await get_volume(tx, caller, id)


@api.change("DELETE", "volumes/{id}", "volume.delete", 204, access=Access.MEMBER)
async def delete_volume(tx: Transaction, caller: Caller, id: str) -> None:
    """With its files, for good. Another's needs the role admin."""
    volume = await get_volume(tx, caller, id)
    if volume.created_by != caller.principal_id:
        require(caller, Access.MANAGER, "volumes:write")
    await volumes.delete(tx, volume.id)


@api.get("volumes/{id}/files", access=Access.MEMBER)
async def list_volume_files(
    db: Database, caller: Caller, paging: Paging, id: str, path: node_files.Inside = ""
) -> Page[NodeFile]:
    """One folder's entries, by name. No link is followed."""
    source = await volumes_files.source(db, await get_volume(db, caller, id))
    return await node_files.list_folder(db, source, path, paging)


@api.upload("PUT", "volumes/{id}/files", "volume.upload", 201, access=Access.MEMBER)
async def upload_volume_file(
    db: Database,
    caller: Caller,
    upload: Upload,
    id: str,
    path: node_files.Inside,
    node: Annotated[str | None, Query(description="For a volume that is on no node yet.")] = None,
) -> NodeFile:
    """The body is the file, and must fit in the volume's size. It replaces an older one only when it is whole."""
    return await volumes_uploads.receive(db, caller, await get_volume(db, caller, id), path, node, upload)


@api.get("volumes/{id}/files/archive", BYTES, access=Access.MEMBER)
async def download_volume_files(
    db: Database, caller: Caller, id: str, path: node_files.Inside = ""
) -> Response:
    """A file or a folder, as a tar archive whose names start at the volume's top. It needs no balance."""
    volume = await get_volume(db, caller, id)
    return await node_files.download(db, await volumes_files.source(db, volume), path, volume.name)


@api.get("file-systems")
async def list_file_systems(db: Reader, caller: Caller, paging: Paging) -> Page[FileSystem]:
    """The shared file systems on which this project can have volumes."""
    page = await file_systems.list_all(db, paging, caller.org_id)
    items = [FileSystem(id=each.id, name=each.name, node_labels=each.node_labels) for each in page.items]
    return Page(items=items, next_cursor=page.next_cursor)


@admin.get("admin/volumes", access=Access.OPS)
async def list_all_volumes(db: Reader, paging: Paging) -> Page[Volume]:
    return await volumes.list_volumes(db, paging, None)


@admin.change("DELETE", "admin/volumes/{id}", "volume.force_delete")
async def delete_any_volume(tx: Transaction, id: str) -> Volume:
    """In any project, by id. Answers with the volume as it was."""
    volume = await volumes.get(tx, id, None)
    await volumes.delete(tx, volume.id)
    return volume


@admin.change("POST", "admin/file-systems", "file_system.add", 201)
async def add_file_system(tx: Transaction, body: NewFileSystem) -> FileSystemDetail:
    return await file_systems.add(tx, body)


@admin.get("admin/file-systems", access=Access.OPS)
async def list_all_file_systems(db: Reader, paging: Paging) -> Page[FileSystemDetail]:
    return await file_systems.list_all(db, paging, None)


@admin.change("DELETE", "admin/file-systems/{id}", "file_system.remove", 204)
async def remove_file_system(tx: Transaction, id: str) -> None:
    await file_systems.remove(tx, id)
