from functools import partial
from typing import Annotated

from fastapi import Query, Request, Response

from gpuaas.server.kit import transfers
from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import Invalid, NotFound
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.server.kit.transfers import Upload
from gpuaas.server.storage import file_quota, file_uploads, files, objects, orphans
from gpuaas.wire import storage_paths
from gpuaas.wire.resources import Page
from gpuaas.wire.storage import StorageEntry, StorageUsage

api = Routes("storage", Access.MEMBER)
_Path = Annotated[
    str, Query(max_length=4096, description="From the top of the storage, as in data/train.csv.")
]


def _normal(path: str) -> str:
    try:
        return storage_paths.normal(path)
    except storage_paths.BadPath as bad:
        raise Invalid(str(bad), code=bad.code) from None


def _below_top(path: str) -> str:
    if normal := _normal(path):
        return normal
    raise Invalid("This path is the top of the storage. Name a file or a folder in it.")


@api.get("storage/list", access=Access.VIEWER)
async def list_storage(db: Reader, caller: Caller, paging: Paging, path: _Path = "") -> Page[StorageEntry]:
    """What is in a folder, by name. For a file's path, that file."""
    return await files.list_at(db, paging, caller.project_id, _normal(path))


@api.get("storage/usage", access=Access.VIEWER)
async def get_storage_usage(db: Reader, caller: Caller) -> StorageUsage:
    return await file_quota.usage(db, caller)


@api.get("storage/download", transfers.BYTES, Access.VIEWER)
async def download_file(db: Reader, caller: Caller, request: Request, path: _Path) -> Response:
    """One `Range` is answered with 206. `If-Range` takes the `ETag`."""
    path = _below_top(path)

    async def current() -> Response:
        file = await files.find(db, caller.project_id, path)
        if not (object_id := file["object_id"]):
            raise Invalid(f"'{path}' is a folder. Name a file in it, or use `gpuaas storage cp`.")
        read = partial(objects.read, db.process, orphans.key_of(caller.project_id, object_id))
        name = storage_paths.name_of(path)
        return await transfers.ranged_download(request, name, file["size_bytes"], object_id, read)

    try:
        return await current()
    except NotFound:
        # It may have been replaced between the look-up and the read.
        return await current()


@api.upload("PUT", "storage/upload", "storage.upload", 201)
async def upload_file(db: Database, caller: Caller, upload: Upload, path: _Path) -> StorageEntry:
    """The body is the file. It replaces an older one only when it is whole. Missing folders are made."""
    normal = _below_top(path)
    if path.endswith("/"):
        raise Invalid("The path ends in a slash. Add the file's name.")
    return await file_uploads.receive(db, caller, normal, upload)


@api.change("POST", "storage/mkdir", "storage.mkdir", 201)
async def make_folder(tx: Transaction, caller: Caller, path: _Path) -> StorageEntry:
    """With those above it. One that is there already is no error."""
    return await files.make_folder(tx, caller, _below_top(path))


@api.change("POST", "storage/rename", "storage.rename")
async def rename_file(
    tx: Transaction, caller: Caller, path: _Path, to: _Path, overwrite: bool = False
) -> StorageEntry:
    """A file or a whole folder, at once. `to` is its new path. Only a file can overwrite, and only a file."""
    return await files.rename(tx, caller, _below_top(path), _below_top(to), overwrite)


@api.change("DELETE", "storage/delete", "storage.delete", 204)
async def delete_file(tx: Transaction, caller: Caller, path: _Path, recursive: bool = False) -> None:
    """A file or a folder, for good. A folder that holds anything needs `recursive`."""
    await files.delete(tx, caller, _below_top(path), recursive)
