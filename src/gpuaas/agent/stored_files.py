"""Serves the server's requests about volumes and kept homes."""

import asyncio
import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from websockets.asyncio.client import ClientConnection

from gpuaas.agent import tree
from gpuaas.agent.answers import Declined, accept
from gpuaas.agent.drivers.sandbox import removal
from gpuaas.agent.drivers.sandbox.processes import run
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.agent.store import Store
from gpuaas.wire.node_files import NO_SUCH_FILE, EraseFiles, FileRequest, ListFiles, MeasureFiles, ReadFiles
from gpuaas.wire.streams import END
from gpuaas.wire.workloads import VolumePlace


async def serve(stream: ClientConnection, store: Store, request: FileRequest) -> None:
    top = store.folder(request.place)
    shared = isinstance(request.place, VolumePlace) and request.place.file_system
    # What cannot be seen must not pass for erased, or for empty.
    if shared and not await asyncio.to_thread(Path(shared).is_dir):
        raise Declined("files_unavailable", f"The node does not have {shared} mounted. Ask an admin.")
    match request:
        case ListFiles():
            with _reading():
                found = await asyncio.to_thread(tree.entries, top, request.path, request.after, request.limit)
            await accept(stream)
            await stream.send(msgspec.msgpack.encode(found))
        case ReadFiles():
            await _send_archive(stream, top, request.path)
        case MeasureFiles():
            await accept(stream)
            await stream.send(msgspec.msgpack.encode(await used_bytes(top)))
        case EraseFiles():
            await accept(stream)
            await removal.tree(top.parent if isinstance(request.place, VolumePlace) else top)
            await stream.send(END)


async def _send_archive(stream: ClientConnection, top: Path, path: list[str]) -> None:
    chunks = tree.archive(top, path)
    try:
        with _reading():
            chunk = await asyncio.to_thread(next, chunks)
        await accept(stream)
        await stream.send(chunk)
        while chunk != END:
            await stream.send(chunk := await asyncio.to_thread(next, chunks, END))
    finally:
        # If a thread is still in it, it is closed when that lets go.
        with suppress(ValueError):
            chunks.close()


async def used_bytes(top: Path) -> int:
    """`du` counts a file with many names once, and goes on past those that vanish."""
    said = await run(installed("du") or "/usr/bin/du", "-skx", "--", str(top))
    if not (total := re.search(rf"^(\d+)\t{re.escape(str(top))}\Z", said, re.MULTILINE)):
        if await asyncio.to_thread(top.exists):
            raise OSError(said[-300:])
        return 0
    return int(total[1]) * 1024


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise Declined(NO_SUCH_FILE, "") from None
        raise Declined("files_unavailable", f"The node cannot read that: {error.strerror}.") from None
