"""The id that ties a request to its log lines, audit entry, events and jobs."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from gpuaas.server.kit.ids import new_id

_PLAIN = re.compile(r"[\w.:-]{1,128}", re.ASCII)


@contextmanager
def correlated(given: str | None = None) -> Iterator[str]:
    correlation_id = given if given and _PLAIN.fullmatch(given) else new_id()
    with structlog.contextvars.bound_contextvars(correlation_id=correlation_id):
        yield correlation_id


def correlation_id() -> str:
    return structlog.contextvars.get_contextvars().get("correlation_id") or new_id()
