"""Takes one file into a volume. It grows beside the volume, where no workload sees it, and is moved in when whole."""

import asyncio
import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from websockets.asyncio.client import ClientConnection

from gpuaas.agent import stored_files, tree
from gpuaas.agent.answers import Declined, accept
from gpuaas.agent.drivers.sandbox import mounts
from gpuaas.agent.store import Store
from gpuaas.wire.node_files import WriteFile
from gpuaas.wire.streams import END

_ABANDONED_SECONDS = 900
"""Far longer than the server waits for data, so the agent that wrote it has died."""


async def receive(stream: ClientConnection, store: Store, request: WriteFile, owner: int | None) -> None:
    try:
        top = await asyncio.to_thread(mounts.volume_folder, store, request.place, owner, new=request.new)
    except OSError as error:
        raise Declined(
            "files_unavailable", f"The node cannot use the volume: {error.strerror}. Ask an admin."
        ) from None
    await accept(stream)
    part = top.parent / "arriving" / str(uuid.uuid4())
    try:
        with _writing(), await asyncio.to_thread(_reserve, part, request.size_bytes, owner) as file:
            await _require_room(top, part, request)
            await accept(stream)
            await _fill(stream, file)
        await accept(stream)
        await stream.recv()
        with _writing():
            await asyncio.to_thread(tree.move_in, part, top, request.path, owner)
        await accept(stream)
    finally:
        await asyncio.to_thread(part.unlink, missing_ok=True)


def _reserve(part: Path, size_bytes: int, owner: int | None) -> BinaryIO:
    """It has its full length from the start, so that other uploads count it, on other nodes too."""
    part.parent.mkdir(mode=0o700, exist_ok=True)
    part.touch()
    os.truncate(part, size_bytes)
    if owner is not None:
        os.chown(part, owner, owner)
    part.chmod(0o664)
    return part.open("r+b")


def _arriving_bytes(folder: Path) -> int:
    total = 0
    for part in folder.iterdir():
        with suppress(FileNotFoundError):
            status = part.stat()
            if time.time() - status.st_mtime > _ABANDONED_SECONDS:
                part.unlink()
            else:
                total += status.st_size
    return total


async def _require_room(top: Path, part: Path, request: WriteFile) -> None:
    replaced = await asyncio.to_thread(tree.freed_by_replacing, top, request.path)
    # In this order, a file that is moved in meanwhile counts twice rather than not at all.
    arriving = await asyncio.to_thread(_arriving_bytes, part.parent)
    needed = arriving + await stored_files.used_bytes(top) - replaced
    if needed > request.limit_bytes:
        raise Declined(
            "quota_exceeded",
            f"With this file, and any others on their way, the volume would hold {needed:,} bytes. "
            f"Its size is {request.limit_bytes // 2**30} GiB. Resize it, or delete files in it.",
        )
    if (await asyncio.to_thread(shutil.disk_usage, top)).free < request.size_bytes:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


async def _fill(stream: ClientConnection, file: BinaryIO) -> None:
    try:
        while (chunk := await stream.recv(decode=False)) != END:
            await asyncio.to_thread(file.write, chunk)
    except OSError:
        # The server reads no answer before it has sent everything.
        while await stream.recv(decode=False) != END:
            pass
        raise
    await asyncio.to_thread(file.flush)
    await asyncio.to_thread(os.fsync, file.fileno())


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except (NotADirectoryError, IsADirectoryError):
        raise Declined(
            "path_in_the_way",
            "The path names a folder, or leads through a file or a link. Choose another.",
        ) from None
    except OSError as error:
        raise Declined(
            "files_unavailable", f"The node cannot write that: {error.strerror or error}."
        ) from None
