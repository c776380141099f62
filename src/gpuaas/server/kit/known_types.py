"""asyncpg asks each connection about each array type that it meets, and PostgreSQL takes 10 ms to plan the question.

PostgreSQL's own types are the same in every database, so one answer serves the whole process.
"""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import asyncpg

_FIRST_UNSTABLE_OID = 10_000
_answers: dict[frozenset[int], list[asyncpg.Record]] = {}
# asyncpg prepares the caller's statement again if the question took the place of the unnamed one.
_NOTHING_DISPLACED = SimpleNamespace(name="remembered")


class RememberingConnection(asyncpg.Connection):
    async def _introspect_types(self, typeoids: Iterable[int], timeout: float | None) -> tuple[Any, Any]:
        """asyncpg has no public hook for this. A test fails if it stops calling this one."""
        oids = frozenset(typeoids)
        if oids in _answers:
            return _answers[oids], _NOTHING_DISPLACED
        types, statement = await super()._introspect_types(oids, timeout)  # type: ignore[misc]
        if max(oids) < _FIRST_UNSTABLE_OID:
            _answers[oids] = types
        return types, statement
