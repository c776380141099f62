"""How the fleet reaches the features above it. `server/app.py` fills these in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from gpuaas.server.kit.db import Database, Transaction
from gpuaas.wire.protocol import Ended, Output, Started


@dataclass(frozen=True, kw_only=True)
class FleetHooks:
    capacity_changed: Callable[[Transaction], Awaitable[None]]
    node_retiring: Callable[[Transaction, str, bool], Awaitable[None]]
    """Refuses while the node is in use, unless forced. Called before the node's row is locked."""
    started: Callable[[Database, str, Started, datetime], Awaitable[None]]
    """The time is when the report arrived, which its durations count back from."""
    ended: Callable[[Database, str, Ended, datetime], Awaitable[None]]
    output: Callable[[Database, str, Output], Awaitable[int]]
    """Returns how much of the output is stored."""
    full_report: Callable[[Database, str, list[str], datetime], Awaitable[None]]
    """Takes all the workloads that the node knows, and the time of its full report before this one."""
