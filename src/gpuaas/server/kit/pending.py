"""A transaction's unsent writes, gathered into runs of one statement without changing an order that matters."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

T = TypeVar("T")
Run = tuple[str, list[tuple[object, ...]]]


class PendingWrites:
    def __init__(self) -> None:
        self._runs: list[Run] = []
        self._earliest = 0
        """The first run that the next write may join: that of the last write which it may depend on."""
        self._before_loop = 0

    def add(self, sql: str, args: tuple[object, ...]) -> None:
        while self._earliest < len(self._runs) and self._runs[self._earliest][0] != sql:
            self._earliest += 1
        if self._earliest == len(self._runs):
            self._runs.append((sql, []))
        self._runs[self._earliest][1].append(args)

    def side_by_side(self, items: Iterable[T]) -> Iterator[T]:
        self._before_loop = len(self._runs)
        for item in items:
            self._earliest = self._before_loop
            yield item
        self._earliest = len(self._runs)

    def take(self) -> list[Run]:
        runs, self._runs, self._earliest, self._before_loop = self._runs, [], 0, 0
        return runs


@cache
def as_one_statement(query: str, *writes: str) -> str:
    """It takes the query's arguments, and then those of each write in turn."""
    parts, taken = [], 0
    for sql in (query, *writes):
        pieces = re.split(r"(?<=\$)(\d+)", sql)
        numbers = [taken + int(number) for number in pieces[1::2]]
        pieces[1::2] = map(str, numbers)
        parts.append("".join(pieces))
        taken = max(numbers, default=taken)
    clauses = ", ".join(f"write_{number} AS ({sql})" for number, sql in enumerate(parts[1:]))
    return f"WITH {clauses} {parts[0]}" if writes else query
