"""What a node is asked to run."""

from msgspec import Struct

LOG_LIMIT_BYTES = 64 * 1024 * 1024


class WorkloadSpec(Struct, frozen=True, kw_only=True):
    id: str
    """The attempt's id, a UUID. A node runs each id at most once."""
    name: str
    """The allocation's name, which is also the workload's host name."""
    command: list[str] | None
    """None keeps the sandbox idle until it is stopped."""
    env: dict[str, str]
    gpu_ids: list[str]
    cpu_millis: int
    memory_mib: int
    max_seconds: int | None = None
