"""Takes in the folders that are sent along with commands. It accepts one only while a start waits for it."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import ClientConnection

from gpuaas.agent.answers import Declined, accept
from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.store import Store
from gpuaas.wire.lifetimes import first_to_end
from gpuaas.wire.streams import END
from gpuaas.wire.workloads import WorkloadSpec

_SILENCE_SECONDS = 60


class Incoming:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._wanted: dict[str, asyncio.Future[OSError | None]] = {}
        self._receiving: set[str] = set()
        shutil.rmtree(store.incoming, ignore_errors=True)

    @asynccontextmanager
    async def archive_of(self, spec: WorkloadSpec, stop_asked: asyncio.Event) -> AsyncIterator[None]:
        """The archive, if the spec has one, is in the store for the block. The server's deadline ends the wait."""
        if not spec.sent_folder:
            yield
            return
        arrived = self._wanted[spec.id] = asyncio.get_running_loop().create_future()
        try:
            await first_to_end(asyncio.wait([arrived]), stop_asked.wait())
            if stop_asked.is_set():
                raise StartFailed("start_timeout", "It was stopped before its folder had reached the node.")
            if fault := arrived.result():
                raise StartFailed(
                    "sandbox_failed",
                    f"The node could not store the folder that was sent: {fault.strerror}. Send less, or ask an admin.",
                )
            yield
        finally:
            del self._wanted[spec.id]
            with suppress(OSError):
                self._store.sent_archive(spec.id).unlink()

    async def receive(self, stream: ClientConnection, workload_id: str) -> None:
        arrived = self._wanted.get(workload_id)
        if arrived is None or arrived.done() or workload_id in self._receiving:
            raise Declined("folder_not_wanted", "No start is waiting for it.")
        self._receiving.add(workload_id)
        try:
            await self._write(stream, workload_id)
        except TimeoutError:
            return
        except OSError as fault:
            arrived.set_result(fault)
        else:
            arrived.set_result(None)
        finally:
            self._receiving.remove(workload_id)
        await stream.send(END)

    async def _write(self, stream: ClientConnection, workload_id: str) -> None:
        self._store.incoming.mkdir(mode=0o700, exist_ok=True)
        with self._store.sent_archive(workload_id).open("wb") as file:
            # The workload's user reads it, through a mount.
            os.fchmod(file.fileno(), 0o644)
            await accept(stream)
            while workload_id in self._wanted:
                async with asyncio.timeout(_SILENCE_SECONDS):
                    if (chunk := await stream.recv(decode=False)) == END:
                        return
                await asyncio.to_thread(file.write, chunk)
