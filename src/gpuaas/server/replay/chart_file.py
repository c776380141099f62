"""Where the chart goes. It replaces an earlier chart, and nothing else."""

import itertools
import os
from pathlib import Path

from gpuaas.wire.problem import Problem

MARK = "<!-- Drawn by gpuaas replay, which may replace this file. -->"


def _replaceable(path: Path) -> bool:
    if not path.is_file():
        return not os.path.lexists(path)
    with path.open("rb") as file:
        return file.read(len(MARK)) == MARK.encode()


def usual(stem: str) -> Path:
    names = (Path(f"{stem[:60]}-replay{f'-{n}' if n > 1 else ''}.svg") for n in itertools.count(1))
    return next(filter(_replaceable, names))


def check(path: Path) -> None:
    if path.suffix.lower() != ".svg":
        raise Problem(f"The chart is an SVG image. End its name with .svg, not as in {path}.")
    if not path.parent.is_dir():
        raise Problem(f"There is no folder {path.parent} for the chart.")
    if not _replaceable(path):
        raise Problem(f"{path} exists, and is not an earlier chart. Remove it, or give --chart another name.")
