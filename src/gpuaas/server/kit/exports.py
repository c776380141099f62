"""Any list as a CSV download, a page at a time."""

import csv
import io
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import fields
from typing import Any

import msgspec
from fastapi.responses import StreamingResponse

from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.cells import spreadsheet_cell
from gpuaas.wire.resources import Page


def as_csv(kind: Any, read: Callable[[PageRequest], Awaitable[Page[Any]]]) -> StreamingResponse:
    """`read` lists dataclasses of that kind, paged by their `id`."""

    async def lines() -> AsyncIterator[str]:
        yield ",".join(field.name for field in fields(kind)) + "\r\n"
        paging = PageRequest(None, 500)
        while items := (await read(paging)).items:
            text = io.StringIO()
            csv.writer(text).writerows(
                map(spreadsheet_cell, row.values()) for row in msgspec.to_builtins(items)
            )
            yield text.getvalue()
            paging = PageRequest(items[-1].id, paging.size)

    return StreamingResponse(lines(), media_type="text/csv")
