"""What obstore leaves undone in a local folder. Each of these blocks."""

import errno
import itertools
import os
import shutil
from pathlib import Path

_MOST_SPARE_BYTES = 1024**3


def make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def require_room(folder: Path, size_bytes: int) -> None:
    """A twentieth of the disk, up to 1 GiB, stays free: PostgreSQL may share it, and stops when it is full."""
    make_folder(folder)
    total, _, free = shutil.disk_usage(folder)
    if total and free - size_bytes < min(total // 20, _MOST_SPARE_BYTES):
        raise OSError(errno.ENOSPC, f"Only {free} bytes are free", str(folder))


def make_durable(folder: Path, key: str) -> None:
    """Before the database says that it is there, or a power cut could lose both it and what it replaced."""
    for path in (Path(key), *Path(key).parents):
        descriptor = os.open(folder / path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_unfinished(folder: Path, key: str) -> None:
    """obstore writes to the first free name of `KEY#1`, `KEY#2` and so on, and does not list or delete those."""
    for number in itertools.count(1):
        try:
            (folder / f"{key}#{number}").unlink()
        except FileNotFoundError:
            return
