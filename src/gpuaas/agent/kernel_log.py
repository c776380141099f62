"""Follows the kernel's log for Xids. What each means for a GPU is for the server to say."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from gpuaas.agent.discovery.text import printable
from gpuaas.agent.discovery.xids import xid_in
from gpuaas.wire.protocol import LoggedXid

log = structlog.get_logger()
KMSG = Path("/dev/kmsg")
_QUIET_SECONDS = 60
_RECORDS_AT_ONCE = 500


class KernelLog:
    def __init__(self, source: Path = KMSG) -> None:
        self.fault: str | None = None
        self._source = source
        self._latest: dict[tuple[str, int], LoggedXid] = {}
        self._told_at: dict[tuple[str, int], float] = {}
        self._rest = b""
        self._loaded: set[str | None] = set()

    @contextmanager
    def under_load(self, pci_address: str | None) -> Iterator[None]:
        self._loaded.add(pci_address)
        try:
            yield
        finally:
            self._loaded.discard(pci_address)

    @property
    def xids(self) -> list[LoggedXid]:
        return list(self._latest.values())

    async def follow(self, news: Callable[[], None]) -> None:
        """From the oldest record that the kernel still has. A code that keeps coming is news once a minute."""
        try:
            fd = os.open(self._source, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            self.fault = (
                f"Xids go unseen, since {self._source} cannot be read ({error.strerror}). Run it as root."
            )
            return
        loop = asyncio.get_running_loop()
        loop.add_reader(fd, self._read, fd, news)
        try:
            await asyncio.Event().wait()
        finally:
            loop.remove_reader(fd)
            os.close(fd)

    def _read(self, fd: int, news: Callable[[], None]) -> None:
        # A broken pipe says that records were overwritten, and the next read goes on after them.
        with suppress(BlockingIOError, BrokenPipeError):
            for _ in range(_RECORDS_AT_ONCE):
                *lines, self._rest = (self._rest + os.read(fd, 8192)).split(b"\n")
                for line in lines:
                    self._note(line.decode(errors="replace"), news)

    def _note(self, line: str, news: Callable[[], None]) -> None:
        header, _, text = line.partition(";")
        # Other lines may quote a tenant's file names.
        if not text.startswith("NVRM:") or not (found := xid_in(text)):
            return
        (address, code, message), sequence = found, int(header.split(",")[1])
        key = address, code
        self._latest[key] = LoggedXid(
            pci_address=address,
            code=code,
            sequence=sequence,
            message=printable(message)[:300],
            under_load=address in self._loaded,
        )
        if time.monotonic() - self._told_at.get(key, -_QUIET_SECONDS) >= _QUIET_SECONDS:
            self._told_at[key] = time.monotonic()
            log.warning("the GPU driver logged an Xid", pci_address=address, code=code)
            news()
