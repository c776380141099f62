"""Any list as a CSV download, a page at a time."""

import csv
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import fields
from typing import Any

import msgspec
from fastapi.responses import StreamingResponse

from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.cells import spreadsheet_cell
from gpuaas.wire.resources import Page


def as_csv(kind: Any, read: Callable[[PageRequest], Awaitable[Page[Any]]]) -> StreamingResponse:
    """`read` lists dataclasses of that kind, paged by their `id`."""

    async def batches() -> AsyncIterator[list[Any]]:
        paging = PageRequest(None, 500)
        while items := (await read(paging)).items:
            yield items
            paging = PageRequest(items[-1].id, paging.size)

    return rows_as_csv([field.name for field in fields(kind)], batches())


def rows_as_csv(columns: Sequence[str], batches: AsyncIterator[Sequence[Any]]) -> StreamingResponse:
    """A row is a dataclass or a dict. A column that it lacks is empty."""

    async def lines() -> AsyncIterator[str]:
        yield ",".join(columns) + "\r\n"
        async for batch in batches:
            text = io.StringIO()
            rows = msgspec.to_builtins(batch)
            csv.writer(text).writerows([spreadsheet_cell(row.get(name)) for name in columns] for row in rows)
            yield text.getvalue()

    return StreamingResponse(lines(), media_type="text/csv")
