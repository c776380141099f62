import secrets
import time
import uuid

from gpuaas.wire.names import is_id


def new_id() -> str:
    """A version 7 UUID. Ids sort by time to under a microsecond, so lists are paged by id alone."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    high = milliseconds << 16 | 0x7000 | nanoseconds * 4096 // 1_000_000
    return str(uuid.UUID(int=high << 64 | 1 << 63 | secrets.randbits(62)))


def id_or_none(reference: str) -> str | None:
    """For a query's parameter: text that is no id matches no row, rather than failing the cast."""
    return reference if is_id(reference) else None
