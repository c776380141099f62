"""Finds the table in a CSV file: its header, wherever that is and whatever separates it, and the rows below."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpuaas.server.replay.model import MOST_JOBS
from gpuaas.wire.problem import Problem

MOST_MIB = 64
_HEADER_WITHIN_ROWS = 50


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    separator: str
    header: Row
    rows: list[Row]


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def read_sheet(path: Path, known_columns: Callable[[Sequence[str]], int]) -> Sheet | None:
    """The header is the first of the early rows that has the most known columns. None if no row has any."""
    with path.open("rb") as file:
        data = file.read(MOST_MIB * 2**20 + 1)
    if len(data) > MOST_MIB * 2**20:
        raise Problem(f"The file is over the limit of {MOST_MIB} MiB. Replay a shorter period.")
    # Bytes that are not Unicode can only be in names, which stay distinct when escaped.
    text = data.decode(json.detect_encoding(data), errors="backslashreplace")
    candidates = [(row, separator) for separator in ",;\t|" for row in _early_rows(text[: 2**17], separator)]
    header, separator = max(
        candidates, key=lambda each: (known_columns(each[0].cells), -each[0].line), default=(Row(0, []), "")
    )
    if not known_columns(header.cells):
        return None
    below = (row for row in _rows(text, separator, header.line) if _is_data(row, header))
    if len(rows := list(itertools.islice(below, MOST_JOBS + 1))) > MOST_JOBS:
        raise Problem(f"The file is over the limit of {MOST_JOBS:,} rows. Replay a shorter period.")
    width = max(at for at, name in enumerate(header.cells) if name) + 1
    for row in rows:
        if any(row.cells[len(header.cells) :]):
            raise Problem(
                f"Line {row.line} has {len(row.cells)} values under {width} columns. "
                f"Put quotes around a value that has {separator!r} in it."
            )
        row.cells.extend([""] * (len(header.cells) - len(row.cells)))
    return Sheet(separator, header, rows)


def _early_rows(text: str, separator: str) -> Iterator[Row]:
    """Line by line, so that a stray quote in a title cannot swallow the header."""
    for number, line in enumerate(itertools.islice(io.StringIO(text, newline=None), _HEADER_WITHIN_ROWS), 1):
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        yield Row(number, [cell.strip() for cell in cells])


def _rows(text: str, separator: str, after: int) -> Iterator[Row]:
    lines = (
        line.rstrip(" \n\x1a") + "\n"
        for line in itertools.islice(io.StringIO(text, newline=None), after, None)
    )
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), after + 1
    try:
        for cells in reader:
            yield Row(line, [cell.strip().strip("\ufeff\u200b") for cell in cells])
            line = after + reader.line_num + 1
    except csv.Error as error:
        raise Problem(f"Line {line} is not CSV: {error}. Check its quotes.") from None


def _is_data(row: Row, header: Row) -> bool:
    """Not an empty row, a comment, or the header again where two files were joined."""
    comment = row.cells and row.cells[0].startswith(("#", "```")) and not any(row.cells[1:])
    return any(row.cells) and not comment and row.cells != header.cells
