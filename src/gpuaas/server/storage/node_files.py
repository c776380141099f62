"""Files that lie on a node, in a volume or a kept home. They are asked for over a stream."""

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

import msgspec
import structlog
from fastapi import Query, Response
from websockets import ConnectionClosed

from gpuaas.server.fleet.streams import Stream, open_stream
from gpuaas.server.kit import transfers
from gpuaas.server.kit.db import Database, Row
from gpuaas.server.kit.errors import Conflict, Invalid, NotFound, Refusal, Unavailable
from gpuaas.server.kit.paging import PageRequest, cursor_for
from gpuaas.wire.node_files import (
    NO_SUCH_FILE,
    Entry,
    EraseFiles,
    ListFiles,
    MeasureFiles,
    ReadFiles,
)
from gpuaas.wire.resources import Page
from gpuaas.wire.streams import END, StreamRequest
from gpuaas.wire.volumes import NodeFile
from gpuaas.wire.workloads import Place

log = structlog.get_logger()
Inside = Annotated[
    str, Query(max_length=4096, description="From the top, as in results/run 1. Empty is the top.")
]
_BASE64 = re.compile(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_AT_ONCE = 8
_LONGEST_CHORE_SECONDS = 1800
_LATEST_TIME = 253370764800
"""The year 9999. A workload can give a file any time."""


class Source(NamedTuple):
    node_id: str
    place: Place


def names_of(path: str) -> list[str]:
    names = [name for name in path.split("/") if name not in ("", ".")]
    if path.startswith("/") or ".." in names:
        raise Invalid(
            "path: must not start with / or hold `..`. Give it from the top, as in results/model.pt.",
            code="storage_path_traversal",
        )
    return names


@asynccontextmanager
async def asking(db: Database, node_id: str, request: StreamRequest) -> AsyncIterator[Stream]:
    if await db.value("SELECT offline_since IS NOT NULL FROM nodes WHERE id = $1", node_id):
        raise Unavailable("The node that has these files is offline. Try again when it is back.")
    try:
        async with open_stream(db, node_id, request) as stream:
            yield stream
    except ConnectionClosed:
        raise Unavailable("The node broke off. Try again, or ask an admin to see its log.") from None
    except Conflict as declined:
        if declined.code == NO_SUCH_FILE and isinstance(request, ListFiles | ReadFiles):
            noun = "folder" if isinstance(request, ListFiles) else "file or folder"
            hint = f"Give the path of a {noun}, through no link. Listing the top shows what is there."
            raise NotFound("file", "/".join(request.path), hint) from None
        raise


async def list_folder(db: Database, source: Source | None, path: str, paging: PageRequest) -> Page[NodeFile]:
    """Without a source, nothing has been written yet."""
    names = names_of(path)
    after = base64.b64decode(paging.after("", _BASE64.fullmatch))
    entries: list[Entry] = []
    if source:
        request = ListFiles(place=source.place, path=names, after=after, limit=paging.limit)
        async with asking(db, source.node_id, request) as stream:
            entries = msgspec.msgpack.decode(await stream.recv(decode=False), type=list[Entry])
    shown, more = entries[: paging.size], len(entries) > paging.size
    return Page(
        items=[_present(names, entry) for entry in shown],
        next_cursor=cursor_for(base64.b64encode(shown[-1].name).decode()) if more else None,
    )


async def download(db: Database, source: Source | None, path: str, name: str) -> Response:
    names = names_of(path)
    if source is None:
        raise NotFound("file", path or None, "Nothing has been written there yet.")

    async def chunks() -> AsyncIterator[bytes]:
        async with asking(db, source.node_id, ReadFiles(place=source.place, path=names)) as stream:
            while (chunk := await stream.recv(decode=False)) != END:
                yield chunk

    return await transfers.download(f"{name}.tar", chunks())


async def measure(db: Database, source: Source) -> int:
    async with asking(db, source.node_id, MeasureFiles(source.place)) as stream:
        return msgspec.msgpack.decode(await stream.recv(decode=False), type=int)


async def erase(db: Database, source: Source) -> None:
    async with asking(db, source.node_id, EraseFiles(source.place)) as stream:
        await stream.recv()


async def do_chores(rows: Iterable[Row], chore: Callable[[Row], Awaitable[None]]) -> None:
    """A few at a time. One that its node cannot do is left for a later sweep."""
    turns = asyncio.Semaphore(_AT_ONCE)

    async def attempt(row: Row) -> None:
        try:
            async with turns, asyncio.timeout(_LONGEST_CHORE_SECONDS):
                await chore(row)
        except (Refusal, TimeoutError) as error:
            log.warning("a node did not tend its files", subject=row["id"], error=repr(error))

    await asyncio.gather(*map(attempt, rows))


def _present(folder: list[str], entry: Entry) -> NodeFile:
    return NodeFile(
        path="/".join([*folder, entry.name.decode(errors="replace")]),
        kind=entry.kind,
        size_bytes=entry.size_bytes if entry.kind == "file" else None,
        modified_at=datetime.fromtimestamp(min(max(entry.modified_at, 0), _LATEST_TIME), UTC),
    )
