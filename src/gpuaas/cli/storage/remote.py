"""Paths in storage, as they are typed."""

from collections.abc import Iterator

from gpuaas.sdk import ApiError, Client
from gpuaas.wire import storage_paths
from gpuaas.wire.problem import NoAnswer
from gpuaas.wire.storage import StorageEntry

MARK = "storage:"


def path(word: str) -> str:
    return storage_paths.normal(word.removeprefix(MARK))


def join(folder: str, name: str) -> str:
    return storage_paths.normal(f"{folder}/{name}" if folder else name)


def file_at(client: Client, path: str) -> StorageEntry | None:
    """None for a folder."""
    first = next(client.storage.list(path), None)
    return first if first and first.path == path else None


def means_inside(client: Client, destination: str) -> bool:
    """As with cp and mv: a folder that is there, or a path that ends in a slash."""
    try:
        return destination.endswith("/") or file_at(client, path(destination)) is None
    except ApiError as error:
        if error.code != "file_not_found":
            raise
        return False


def walk(client: Client, folder: str) -> Iterator[StorageEntry]:
    """Each folder comes before what it holds. The names will be used on this disk, so they are checked."""
    for entry in client.storage.list(folder):
        if (
            not entry.name
            or "/" in entry.name
            or entry.path != join(folder, entry.name)
            or entry.path == folder
        ):
            raise NoAnswer(f"{client.url} listed a name that no file can have. Nothing was copied.")
        yield entry
        if entry.is_folder:
            yield from walk(client, entry.path)
