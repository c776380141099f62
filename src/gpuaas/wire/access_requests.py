"""What the API accepts about terminals and ports."""

from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool

from gpuaas.wire.access import MAX_TERMINAL_SIZE
from gpuaas.wire.requests import NAME_PATTERN, Body, Id

_Size = Annotated[int, Field(ge=1, le=MAX_TERMINAL_SIZE, strict=True)]


def _within_the_app(path: str) -> str:
    if not path.startswith("/") or not path.isprintable():
        raise ValueError("must be a path that starts with /")
    return path


class TerminalRequest(Body):
    terminal_id: Id | None = Field(None, description="Resume this one, even if it is attached elsewhere")
    new: StrictBool = Field(False, description="Start a shell even if one of yours lost its connection")
    console: StrictBool = Field(False, description="A slice's serial console, in place of a shell")
    offset: int = Field(
        0, ge=0, le=2**62, strict=True, description="Bytes of its output that you have already"
    )
    cols: _Size | None = None
    rows: _Size | None = None
    term: str = Field("xterm-256color", pattern=NAME_PATTERN)


class PortChange(Body):
    public: StrictBool


class LinkRequest(Body):
    # It may hold the app's own token.
    path: Annotated[str, AfterValidator(_within_the_app)] = Field("/", max_length=2048, exclude=True)
