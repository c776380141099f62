"""Lists are paged by key, so a row that is added or removed meanwhile moves no other row across a page."""

import base64
import binascii
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Query

from gpuaas.server.kit.db import Row
from gpuaas.server.kit.errors import Invalid
from gpuaas.wire.names import is_id
from gpuaas.wire.resources import Page

T = TypeVar("T")
_FIRST_ID = "00000000-0000-0000-0000-000000000000"
_LAST_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"
_KEY = re.compile(r"k:([!-~]+)")


@dataclass(frozen=True)
class PageRequest:
    key: str | None
    size: int

    @property
    def limit(self) -> int:
        """One more than the page, to learn whether another follows."""
        return self.size + 1

    def after(self, start: str = "", valid: Callable[[str], object] = bool) -> str:
        if self.key is not None and not valid(self.key):
            raise _bad_cursor()
        return self.key or start

    @property
    def after_id(self) -> str:
        return self.after(_FIRST_ID, is_id)

    @property
    def before_id(self) -> str:
        """For lists that put the newest first."""
        return self.after(_LAST_ID, is_id)

    def page(self, rows: Sequence[Row], present: Callable[[Row], T], key: str = "id") -> Page[T]:
        next_cursor = cursor_for(rows[self.size - 1][key]) if len(rows) > self.size else None
        return Page(items=[present(row) for row in rows[: self.size]], next_cursor=next_cursor)


def cursor_for(key: str) -> str:
    return base64.urlsafe_b64encode(f"k:{key}".encode()).decode().rstrip("=")


def _bad_cursor() -> Invalid:
    return Invalid("cursor: not one from this list. Pass `next_cursor` unchanged, or leave it out.")


async def _page_request(
    cursor: Annotated[str | None, Query(max_length=512)] = None,
    page_size: Annotated[int, Query(ge=1, le=500)] = 100,
) -> PageRequest:
    if not cursor:
        return PageRequest(None, page_size)
    try:
        match = _KEY.fullmatch(base64.urlsafe_b64decode(cursor + "==").decode())
    except (binascii.Error, ValueError):
        match = None
    if not match:
        raise _bad_cursor()
    return PageRequest(match[1], page_size)


Paging = Annotated[PageRequest, Depends(_page_request)]
