"""What the API says about terminals, recordings, SSH and ports, and the text frames of their sockets."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, json

SSH_DOMAIN = "gpuaas"
"""An allocation's host name for SSH is NAME.gpuaas. It is never looked up."""
MAX_TERMINAL_SIZE = 2000
_Size = Annotated[int, Meta(ge=1, le=MAX_TERMINAL_SIZE)]


@dataclass(frozen=True, kw_only=True)
class TerminalToken:
    token: str
    allocation_id: str
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Terminal:
    id: str
    allocation_id: str
    project_id: str
    opened_by: str
    recorded: bool
    started_at: datetime
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Recording:
    id: str
    """Its terminal's."""
    allocation_id: str
    allocation_name: str
    project_id: str
    user_id: str
    username: str
    started_at: datetime
    ended_at: datetime | None
    reason_code: str | None
    size_bytes: int
    truncated: bool


@dataclass(frozen=True, kw_only=True)
class SshHosts:
    project_id: str
    username: str
    domain: str
    certificate_authority: str
    """The public key that signs the host keys of the project's allocations."""


@dataclass(frozen=True, kw_only=True)
class Port:
    allocation_id: str
    port: int
    url: str
    public: bool


@dataclass(frozen=True, kw_only=True)
class PortLink:
    url: str
    expires_at: datetime


class SessionReady(Struct, frozen=True, kw_only=True, tag="session_ready"):
    terminal_id: str
    resumed: bool
    offset: int
    """How many bytes of the terminal's output came before the next binary frame."""
    recording: bool
    expires_in_seconds: int


class SessionError(Struct, frozen=True, kw_only=True, tag="session_error"):
    code: str
    message: str
    correlation_id: str


class SessionClosed(Struct, frozen=True, kw_only=True, tag="session_closed"):
    reason_code: str
    message: str
    exit_code: int | None = None


class Resize(Struct, frozen=True, kw_only=True, tag="resize"):
    cols: _Size
    rows: _Size


ServerFrame = SessionReady | SessionError | SessionClosed
_WHY_CLOSED = {
    "exited": "The shell has ended.",
    "closed": "The terminal was closed.",
    "expired": "The terminal's time is up. Work under tmux or nohup goes on. Open another.",
    "displaced": "The terminal was resumed somewhere else.",
    "allocation_ended": "The allocation has ended.",
    "agent_restarted": "The node's agent was restarted, which hangs up on terminals. Work under tmux or nohup goes on.",
    "access_lost": "You no longer have access to this allocation.",
}


def closed(reason_code: str, exit_code: int | None = None) -> SessionClosed:
    message = _WHY_CLOSED.get(reason_code, _WHY_CLOSED["closed"])
    return SessionClosed(reason_code=reason_code, message=message, exit_code=exit_code)


def as_text(frame: ServerFrame | Resize) -> str:
    return json.encode(frame).decode()
