"""Tables for people, and JSON or CSV with every field for scripts."""

import csv
import itertools
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

import msgspec
import typer

from gpuaas.wire.cells import spreadsheet_cell

_TABLE_ROWS = 50


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


Output = Annotated[Format, typer.Option("--output", "-o", case_sensitive=False, help="How to print it.")]
Limit = Annotated[
    int | None, typer.Option(min=1, help=f"The most rows. Without it, {_TABLE_ROWS} in a table, else all.")
]
Columns = Mapping[str, Callable[[Any], object]]


def columns(*fields: str, **computed: Callable[[Any], object]) -> Columns:
    """A computed column with a field's name takes that field's place."""
    return {**{name: _field(name) for name in fields}, **computed}


def _field(name: str) -> Callable[[Any], object]:
    return lambda item: getattr(item, name)


def pretence(item: Any) -> str:
    """The label for whatever is not real hardware."""
    return " (simulated)" if item.simulated else " (fake)" if item.fake_gpus else ""


def isolation(item: Any) -> str:
    """The label for a time-share."""
    return "" if item.isolated else " (not isolated)"


def note(text: str) -> None:
    """For the person, apart from the data."""
    print(printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Other people's text must not steer this terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def show(item: object, output: Format, leave_out: Iterable[str] = ()) -> None:
    """One thing. `leave_out` is for fields that the caller prints as tables of their own."""
    if output is Format.JSON:
        _print_json(item)
    elif output is Format.CSV:
        _print_csv([item], ())
    else:
        names = [name for name in msgspec.to_builtins(item) if name not in leave_out]
        _print_aligned([[name, _in_words(getattr(item, name))] for name in names])


def show_all(items: Iterable[object], output: Format, table: Columns, limit: int | None = None) -> None:
    items = iter(items)
    shown = itertools.islice(items, limit)
    if output is Format.JSON:
        _print_json(list(shown))
    elif output is Format.CSV:
        _print_csv(shown, table)
    else:
        rows = [[_in_words(column(item)) for column in table.values()] for item in shown]
        _print_aligned([[name.upper() for name in table], *rows])
        if limit and next(items, None):
            note(f"These are the first {limit}. For more, give --limit, or -o json.")


def show_history(items: Iterable[object], output: Format, table: Columns, limit: int | None) -> None:
    """For lists that grow without end."""
    show_all(items, output, table, limit or (_TABLE_ROWS if output is Format.TABLE else None))


def _print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def _print_csv(items: Iterable[object], header_if_empty: Iterable[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    rows = map(msgspec.to_builtins, items)
    first = next(rows, None)
    writer.writerow(first or header_if_empty)
    for row in itertools.chain([first] if first else [], rows):
        writer.writerow(map(spreadsheet_cell, row.values()))


def _print_aligned(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def _in_words(value: object) -> str:
    match value:
        case None | [] | "":
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value.astimezone():%Y-%m-%d %H:%M:%S %Z}"
        case list():
            return ", ".join(map(_in_words, value))
        case dict():
            pairs = (f"{k}={v if isinstance(v, str) else json.dumps(v)}" for k, v in value.items())
            return printable(" ".join(pairs)) or "-"
    return printable(str(value))
