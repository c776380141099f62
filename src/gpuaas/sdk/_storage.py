import io
from collections.abc import Callable, Iterator
from types import NoneType
from typing import IO

from gpuaas.sdk._transport import Area
from gpuaas.wire.storage import StorageEntry, StorageUsage


class Storage(Area):
    """The project's files. A path starts at the top, as in `data/train.csv`."""

    def list(self, path: str = "") -> Iterator[StorageEntry]:
        """What is in a folder, by name. For a file's path, that file."""
        return self._http.items(StorageEntry, "storage/list", path=path)

    def upload(
        self, path: str, content: bytes | IO[bytes], *, progress: Callable[[int], object] | None = None
    ) -> StorageEntry:
        """Replaces an older file only when it is whole. `progress` is told the bytes sent so far."""
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        return self._http.upload(StorageEntry, "PUT", "storage/upload", file, progress, path=path)

    def download(self, path: str, *, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The file in chunks, from `start` up to but not including `end`."""
        if start < 0 or (end is not None and end <= start):
            raise ValueError("start must be 0 or more, and end more than start")
        headers = {"Range": f"bytes={start}-{end - 1 if end else ''}"} if start or end else None
        return self._http.download("storage/download", headers, path=path)

    def mkdir(self, path: str) -> StorageEntry:
        """With those above it. One that is there already is no error."""
        return self._http.change(StorageEntry, "POST", "storage/mkdir", path=path)

    def rename(self, path: str, to: str, *, overwrite: bool = False) -> StorageEntry:
        return self._http.change(
            StorageEntry, "POST", "storage/rename", path=path, to=to, overwrite=overwrite
        )

    def delete(self, path: str, *, recursive: bool = False) -> None:
        self._http.change(NoneType, "DELETE", "storage/delete", path=path, recursive=recursive)

    def usage(self) -> StorageUsage:
        return self._http.get(StorageUsage, "storage/usage")
