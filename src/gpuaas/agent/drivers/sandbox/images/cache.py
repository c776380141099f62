"""The images that tenants brought stay on the node, until their disk runs short."""

import contextlib
import shutil
import time
from pathlib import Path

import msgspec

from gpuaas.agent.drivers.sandbox.images import engine
from gpuaas.wire.files import write_private

KEPT_FREE = 0.15
_SPARED_SECONDS = 600
"""One that was just pulled may have no container yet."""


class Cache:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._store: str | None = None
        self._used_at: dict[str, float] = {}
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            self._used_at = msgspec.json.decode(file.read_bytes(), type=dict[str, float])

    def used(self, local_id: str) -> None:
        self._used_at[local_id] = time.time()
        write_private(self._file, msgspec.json.encode(self._used_at))

    async def make_room(self) -> None:
        """The longest unused go first. podman refuses to remove one that a container has."""
        for local_id in sorted(self._used_at, key=self._used_at.__getitem__):
            if self._is_spared(local_id) or not await self._is_short():
                return
            with contextlib.suppress(OSError):
                await engine.call("untag", local_id)
            if not self._is_spared(local_id):
                with contextlib.suppress(OSError):
                    await engine.call("rmi", "--ignore", local_id)
                    self._used_at.pop(local_id, None)

    def _is_spared(self, local_id: str) -> bool:
        return time.time() - self._used_at.get(local_id, 0) < _SPARED_SECONDS

    async def _is_short(self) -> bool:
        self._store = self._store or await engine.call("info", "--format={{.Store.GraphRoot}}")
        disk = shutil.disk_usage(self._store)
        return disk.free < KEPT_FREE * disk.total
