"""Which PostgreSQL to run: an installed one if it will do, else conda-forge's."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from gpuaas.agent import programs

_OLDEST = 15
_FETCHED = 17
_USUAL_PLACES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "usr/lib/postgresql*/bin")


async def find(major: int | None) -> Path:
    """The `bin` folder. Data belongs to the major version that made it, so existing data names one."""
    for folder in _installed():
        found = _major_version(folder)
        if (found == major or (major is None and found >= _OLDEST)) and _has_btree_gist(folder, found):
            return folder
    return await programs.fetch(f"postgresql={major or _FETCHED}")


def _installed() -> Iterator[Path]:
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    for pattern in _USUAL_PLACES:
        yield from sorted(Path("/").glob(pattern), reverse=True)


def _major_version(folder: Path) -> int:
    """0 where there is only a client."""
    if not ((folder / "postgres").exists() and (folder / "initdb").exists()):
        return 0
    printed = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True).stdout
    return int(match[1]) if (match := re.search(r"\(PostgreSQL\) (\d+)", printed)) else 0


def _has_btree_gist(folder: Path, major: int) -> bool:
    """Some distributions package it apart from the server."""
    own = folder.parent / "share"
    shares = (
        own,
        own / "postgresql",
        own / "pgsql",
        f"/usr/share/postgresql/{major}",
        f"/usr/share/postgresql{major}",
    )
    return any(Path(share, "extension", "btree_gist.control").exists() for share in shares)
