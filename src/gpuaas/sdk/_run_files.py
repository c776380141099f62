"""Files on their way into an allocation, and those that it has left."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import NoneType

from gpuaas.sdk._errors import ApiError
from gpuaas.sdk._packing import pack
from gpuaas.sdk._transport import Area
from gpuaas.sdk._transport import path as route
from gpuaas.sdk._unpacking import unpack
from gpuaas.wire.resources import EffectivePolicy
from gpuaas.wire.volumes import Fetched, NodeFile, PackedFolder, SentFolder


class RunFiles(Area):
    """A `path` starts at the allocation's home. The home can be read once the allocation has ended."""

    def send(self, folder: str | Path) -> PackedFolder:
        """All of it that git would not ignore. Give the id to `allocations.create`, as `sent_folder_id`."""
        with tempfile.TemporaryFile() as archive:
            files = pack(Path(folder), archive, self._limit_mib())
            archive.seek(0)
            sent = self._http.upload(SentFolder, "POST", "sent-folders", archive)
        return PackedFolder(**vars(sent), files=files)

    def _limit_mib(self) -> int | None:
        """To give up early. The server enforces it, also for a token that may not read policies."""
        with suppress(ApiError):
            for policy in self._http.items(EffectivePolicy, "policies"):
                if policy.key == "allocation.max_sent_folder_mib":
                    return int(policy.value)
        return None

    def list(self, allocation: str, path: str = "") -> Iterator[NodeFile]:
        return self._http.items(NodeFile, route("allocations", allocation, "files"), path=path)

    def fetch(
        self,
        allocation: str,
        path: str = "",
        *,
        to: str | Path,
        with_git: bool = False,
        unless_as_in: PackedFolder | None = None,
    ) -> Fetched:
        """A file or a folder, to the same path under `to`. What is there under the same name is replaced."""
        chunks = self._http.download(route("allocations", allocation, "files", "archive"), path=path)
        return unpack(chunks, Path(to), unless_as_in.files if unless_as_in else {}, with_git=with_git)

    def delete(self, allocation: str) -> None:
        self._http.change(NoneType, "DELETE", route("allocations", allocation, "files"))
