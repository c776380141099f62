"""What narrows a list."""

from enum import StrEnum
from typing import Annotated

from fastapi import Query

from gpuaas.server.kit.errors import Invalid

Search = Annotated[str | None, Query(max_length=256, description="Part of a name, in any case.")]


def containing(parameter: str, *columns: str) -> str:
    """SQL for whether any column holds the text in `parameter`, unless that is null. No character is special."""
    found = " OR ".join(f"strpos(lower({column}), lower({parameter})) > 0" for column in columns)
    return f"({parameter}::text IS NULL OR {found})"


def statuses(text: str | None, known: type[StrEnum]) -> list[str] | None:
    asked = [word.strip().lower() for word in text.split(",")] if text else None
    if asked and not set(asked) <= set(known):
        raise Invalid(f"status: must be one or more of {', '.join(known)}, separated by commas.")
    return asked
