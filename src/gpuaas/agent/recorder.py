"""Writes a terminal's output as asciicast v2, to a file that the server is sent as it grows."""

import codecs
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuaas.wire.streams import OpenTerminal
from gpuaas.wire.workloads import LOG_LIMIT_BYTES


class Recorder:
    def __init__(self, file: Path, request: OpenTerminal) -> None:
        """The file is made even if nothing is to be recorded: it tells the next agent that there was a terminal."""
        self.truncated = False
        self._fd = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
        self._wanted = request.record
        self._size = 0
        self._began = time.monotonic()
        # It holds back the start of a character until the rest has been read.
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        header = {"version": 2, "width": request.cols, "height": request.rows, "timestamp": request.unix_time}
        self._line(header | {"env": {"TERM": request.term}})

    def output(self, data: bytes, *, last: bool = False) -> None:
        if self._wanted and not self.truncated and (text := self._decoder.decode(data, last)):
            self._event("o", text)

    def resized(self, cols: int, rows: int) -> None:
        self._event("r", f"{cols}x{rows}")

    def close(self) -> None:
        self.output(b"", last=True)
        os.close(self._fd)

    def _event(self, kind: str, text: str) -> None:
        self._line([round(time.monotonic() - self._began, 6), kind, text])

    def _line(self, value: object) -> None:
        """At the limit, or on a full disk, the recording ends with its last whole line."""
        if self.truncated or not self._wanted:
            return
        line = msgspec.json.encode(value) + b"\n"
        with suppress(OSError):
            if self._size + len(line) <= LOG_LIMIT_BYTES and os.write(self._fd, line) == len(line):
                self._size += len(line)
                return
            os.ftruncate(self._fd, self._size)
        self.truncated = True
