"""The agent keeps the end of its own log, so that an operator can read it from the server."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import TextIO

_FILE_BYTES = 1024 * 1024


def _files(state_dir: Path) -> tuple[Path, Path]:
    return state_dir / "recent.log.1", state_dir / "recent.log"


class Copying(io.TextIOBase):
    def __init__(self, stream: TextIO, state_dir: Path) -> None:
        self._stream, (self._older, self._newer) = stream, _files(state_dir)

    def write(self, text: str) -> int:
        # A full disk must not silence the other stream.
        with suppress(OSError):
            with os.fdopen(os.open(self._newer, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "a") as file:
                file.write(text)
                full = file.tell() > _FILE_BYTES
            if full:
                self._newer.replace(self._older)
        return self._stream.write(text)

    def flush(self) -> None:
        self._stream.flush()


def last_lines(state_dir: Path, count: int) -> bytes:
    text = b""
    for file in _files(state_dir):
        with suppress(FileNotFoundError):
            text += file.read_bytes()
    return b"".join(text.splitlines(keepends=True)[-count:])[-2 * _FILE_BYTES :]
