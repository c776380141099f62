"""A file on its way into a volume. It passes through to the node, which alone knows how full the volume is."""

import asyncio

import msgspec

from gpuaas.server.fleet.streams import Stream
from gpuaas.server.kit.access import Caller
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid, Unavailable
from gpuaas.server.kit.transfers import Upload
from gpuaas.server.storage import node_files, volumes, volumes_files
from gpuaas.wire.node_files import DEEPEST, WriteFile
from gpuaas.wire.storage_paths import MAX_NAME_BYTES
from gpuaas.wire.streams import CHUNK_BYTES, END, GO, Answer
from gpuaas.wire.volumes import NodeFile, Volume

_PATIENCE_SECONDS = 600
"""The node measures the whole volume first, and syncs the whole file last."""


async def receive(
    db: Database, caller: Caller, volume: Volume, path: str, node: str | None, upload: Upload
) -> NodeFile:
    names, size_bytes = _names_of_file(path), upload.size_bytes
    if size_bytes is None:
        raise Invalid(
            "The file's size must be known beforehand. Send a Content-Length.", code="invalid_request"
        )
    if size_bytes > (limit_bytes := volume.size_gib * 2**30):
        raise Conflict(
            "quota_exceeded",
            f"The file is larger than the volume's {volume.size_gib} GiB. Resize the volume.",
        )
    async with db.transaction() as tx:
        row = await volumes.give_place(tx, volume.id, node, caller.org_id)
        node_id, place = await volumes_files.reach(tx, row)
        # From here on the node may have a folder, which a deletion must erase.
        tx.write(
            "UPDATE volumes SET due_at = coalesce(due_at, $2) WHERE id = $1",
            *(volume.id, tx.now() + volumes_files.MEASURE_EVERY),
        )
    request = WriteFile(
        place=place,
        project_id=volume.project_id,
        new=not row["made"],
        path=names,
        size_bytes=size_bytes,
        limit_bytes=limit_bytes,
    )

    async def arrived(tx: Transaction) -> NodeFile:
        await volumes.get(tx, volume.id, volume.project_id)
        return NodeFile(path="/".join(names), kind="file", size_bytes=size_bytes, modified_at=tx.now())

    async with node_files.asking(db, node_id, request) as stream:
        await db.pool.execute("UPDATE volumes SET made = true WHERE id = $1 AND NOT made", volume.id)
        await _agreed(stream)
        async for chunk in upload.chunks():
            for start in range(0, len(chunk), CHUNK_BYTES):
                await stream.send(chunk[start : start + CHUNK_BYTES])
        await stream.send(END)
        await _agreed(stream)
        # Before it is moved in, so that someone who has lost their access meanwhile changes nothing.
        stored = await upload.finish(arrived)
        await stream.send(GO)
        await _agreed(stream)
    await db.pool.execute(
        "UPDATE volumes SET due_at = $2 WHERE id = $1 AND status = 'available'", volume.id, db.now()
    )
    return stored


def _names_of_file(path: str) -> list[str]:
    names = node_files.names_of(path)
    if not names or path.endswith("/"):
        raise Invalid("path: names a folder. Add the file's name.")
    if len(names) > DEEPEST or any(len(name.encode()) > MAX_NAME_BYTES for name in names):
        raise Invalid(f"path: may have {DEEPEST} names of {MAX_NAME_BYTES} bytes each. Shorten it.")
    return names


async def _agreed(stream: Stream) -> None:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            answer = msgspec.msgpack.decode(await stream.recv(decode=False), type=Answer)
    except TimeoutError:
        raise Unavailable("The node's disk does not answer. Try again, or ask an admin.") from None
    if answer.code:
        raise Conflict(answer.code, answer.message)
