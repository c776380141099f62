"""A file as the body of a request, a chunk at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO

from gpuaas.sdk._errors import GpuaasError

CHUNK_BYTES = 256 * 1024


class FileBody:
    """Each pass starts where the file stood at first. `progress` is told the bytes sent in this pass."""

    def __init__(self, file: IO[bytes], progress: Callable[[int], object] | None) -> None:
        self._file, self._progress = file, progress
        self.size_bytes: int | None = None
        """None for a pipe, which can be read only once."""
        with suppress(OSError):
            self._start = file.tell()
            self.size_bytes = max(0, file.seek(0, os.SEEK_END) - self._start)

    def __iter__(self) -> Iterator[bytes]:
        size, sent = self.size_bytes, 0
        try:
            if size is not None:
                self._file.seek(self._start)
            while chunk := self._file.read(CHUNK_BYTES if size is None else min(CHUNK_BYTES, size - sent)):
                yield chunk
                sent += len(chunk)
                if self._progress:
                    self._progress(sent)
        except OSError as error:
            # urllib3 would take it for a fault of the network.
            raise GpuaasError(f"The file cannot be read: {error}. Nothing was stored.") from error
        if size is not None and sent < size:
            raise GpuaasError("The file shrank while it was being sent. Nothing was stored. Send it again.")
