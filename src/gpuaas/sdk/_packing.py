"""A folder as an archive to send. Git says which files belong in it, so ignore rules mean what they mean there."""

import os
import re
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gpuaas.sdk._errors import FileProblem

_UNREADABLE = re.compile(rb"\0|\A[^\n]*\r[^\r\n][^\n]*\Z")
_LIST = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")


def pack(folder: Path, archive: IO[bytes], limit_mib: int | None) -> dict[str, float]:
    """The names of what went in, with their times. Links go as links."""
    packed, sizes = {}, {}
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1, format=tarfile.PAX_FORMAT) as tar:
        for name, status in _files(folder, ""):
            info = tarfile.TarInfo(name)
            info.mode, info.mtime = status.st_mode & 0o777 | 0o600, status.st_mtime
            if stat.S_ISLNK(status.st_mode):
                info.type, info.linkname = tarfile.SYMTYPE, os.readlink(folder / name)  # noqa: PTH115 (as written)
                tar.addfile(info)
            else:
                info.size = status.st_size
                with (folder / name).open("rb") as file:
                    tar.addfile(info, file)
            packed[name], sizes[name] = status.st_mtime, info.size
            if limit_mib and archive.tell() > limit_mib << 20:
                raise FileProblem(
                    f"Packed, the folder is over the limit of {limit_mib} MiB. The largest file so far is "
                    f"{max(sizes, key=sizes.__getitem__)}. List large files in .gitignore, and keep data on a volume."
                )
    if not packed and any(folder.iterdir()):
        raise FileProblem(f"git ignores everything in {folder.absolute()}, so there is nothing to send.")
    return packed


def _files(folder: Path, prefix: str) -> Iterator[tuple[str, os.stat_result]]:
    names = _listed(folder)
    for name in {".gitignore", *(name for name in names if name.endswith("/.gitignore"))}:
        if (rules := folder / name).is_file() and _UNREADABLE.search(rules.read_bytes()):
            raise FileProblem(
                f"{prefix}{name} is UTF-16, or has lines that end in CR alone, so git would miss its rules. "
                f"Save it as UTF-8 with ordinary line ends."
            )
    linked = {
        parent
        for parent in {up for name in names for up in Path(name).parents[:-1]}
        if (folder / parent).is_symlink()
    }
    for name in names:
        if linked and not linked.isdisjoint(Path(name).parents):
            continue  # Git still tracks it, but a link has taken its folder's place.
        try:
            status = (folder / name).lstat()
        except (FileNotFoundError, NotADirectoryError):
            continue  # Deleted, though git still tracks it.
        if stat.S_ISDIR(status.st_mode):
            # Git stops at a submodule, or any other repository.
            if (folder / name / ".git").exists():
                yield from _files(folder / name, f"{prefix}{name}/")
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            yield prefix + name, status


def _listed(folder: Path) -> list[str]:
    if _git(folder, "rev-parse", "--git-dir"):
        listed = _git(folder, *_LIST)
    else:
        # It is in no repository. Its own rules count all the same.
        with tempfile.TemporaryDirectory() as empty:
            _git(Path(empty), "init", "--bare", "--template=")
            listed = _git(folder, f"--git-dir={empty}", "--work-tree=.", *_LIST)
    return sorted({os.fsdecode(name).rstrip("/") for name in listed.split(b"\0") if name})


def _git(folder: Path, *words: str) -> bytes:
    # Under a hook, these would point it at the hook's repository.
    env = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *words], env=env | {"LC_ALL": "C"}, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise FileProblem("Sending a folder needs git, to read .gitignore files. Install it.") from None
    if done.returncode and b"not a git repository" not in done.stderr:
        raise FileProblem(f"git cannot list {folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
