import io
from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType
from typing import IO

from gpuaas.sdk._transport import Area, given
from gpuaas.sdk._transport import path as route
from gpuaas.sdk._unpacking import unpack
from gpuaas.wire.volumes import Fetched, FileSystem, HostMount, NodeFile, Volume


class Volumes(Area):
    """Wherever a volume is asked for, its id or its name will do."""

    def create(
        self,
        name: str,
        *,
        size_gib: int | None = None,
        file_system: str | None = None,
        node: str | None = None,
    ) -> Volume:
        """Without a file system or a node, it goes on the first node that mounts it."""
        body = given(name=name, size_gib=size_gib, file_system=file_system, node=node)
        return self._http.change(Volume, "POST", "volumes", body)

    def get(self, volume: str) -> Volume:
        return self._http.get(Volume, route("volumes", volume))

    def list(self) -> Iterator[Volume]:
        return self._http.items(Volume, "volumes")

    def resize(self, volume: str, size_gib: int) -> Volume:
        return self._http.change(Volume, "PATCH", route("volumes", volume), {"size_gib": size_gib})

    def delete(self, volume: str) -> None:
        """With its files, for good."""
        self._http.change(NoneType, "DELETE", route("volumes", volume))

    def files(self, volume: str, path: str = "") -> Iterator[NodeFile]:
        return self._http.items(NodeFile, route("volumes", volume, "files"), path=path)

    def upload(
        self,
        volume: str,
        path: str,
        content: bytes | IO[bytes],
        *,
        node: str | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> NodeFile:
        """A file must be able to seek. `node` is for a volume that is on no node yet."""
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        files = route("volumes", volume, "files")
        return self._http.upload(NodeFile, "PUT", files, file, progress, path=path, node=node)

    def fetch(self, volume: str, path: str = "", *, to: str | Path, with_git: bool = False) -> Fetched:
        """A file or a folder, to the same path under `to`. What is there under the same name is replaced."""
        return unpack(
            self._http.download(route("volumes", volume, "files", "archive"), path=path),
            Path(to),
            {},
            with_git=with_git,
        )

    def file_systems(self) -> Iterator[FileSystem]:
        return self._http.items(FileSystem, "file-systems")

    def host_mounts(self) -> Iterator[HostMount]:
        """The site's folders that the project's workloads see."""
        return self._http.items(HostMount, "host-mounts")
