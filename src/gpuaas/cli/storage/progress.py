"""A line for each file that is done and, on a terminal, a last one that moves."""

import shutil
import sys
import time
from typing import Self

from gpuaas.cli.output import note

_REDRAW_SECONDS = 0.1


def in_units(size_bytes: float) -> str:
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = min(max(0, int(size_bytes).bit_length() - 1) // 10, len(units) - 1)
    return f"{size_bytes / 1024**power:.{1 if power else 0}f} {units[power]}"


class Progress:
    def __init__(self, sizes: list[int]) -> None:
        """A size of 0 may be one that is not known."""
        self._total_files, self._total_bytes = len(sizes), sum(sizes)
        self._done_files = self._done_bytes = 0
        self._began, self._drawn_at = time.monotonic(), 0.0
        self._live = sys.stderr.isatty()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._draw("")
        files = f"{self._done_files:,} of {self._total_files:,}" if failure else f"{self._done_files:,}"
        note(f"Copied {files} file{'s' * (self._total_files != 1)}, {in_units(self._done_bytes)}.")

    def moved(self, file_bytes: int) -> None:
        """So far, of the current file."""
        now, so_far = time.monotonic(), self._done_bytes + file_bytes
        if now - self._drawn_at >= _REDRAW_SECONDS:
            self._drawn_at = now
            share = (
                f" of {in_units(self._total_bytes)}  {so_far / self._total_bytes:.0%}"
                if self._total_bytes
                else ""
            )
            rate = in_units(so_far / max(now - self._began, _REDRAW_SECONDS))
            self._draw(
                f"{in_units(so_far)}{share}  {rate}/s  file {self._done_files + 1} of {self._total_files}"
            )

    def done(self, name: str, size_bytes: int) -> None:
        self._done_files += 1
        self._done_bytes += size_bytes
        self._draw("")
        self._drawn_at = 0
        note(f"{name}  {in_units(size_bytes)}")

    def _draw(self, line: str) -> None:
        if self._live:
            print(
                f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K",
                end="",
                file=sys.stderr,
                flush=True,
            )
