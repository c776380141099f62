"""Folders that belong to one process."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuaas.wire.problem import Problem


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "gpuaas"


@contextmanager
def sole_use(folder: Path, taken: str, patience_seconds: float = 0) -> Iterator[None]:
    """Make the folder if need be, and lock it. The kernel lets go however the process ends."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise Problem(f"Cannot use {folder}: {cause}. Choose a folder that you can write to.") from None
    try:
        deadline = time.monotonic() + patience_seconds
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Problem(taken) from None
                time.sleep(0.02)
        yield
    finally:
        os.close(lock)
