"""`gpuaas storage cp`. All names are checked before anything is copied, and no link in a folder is followed."""

import os
import shutil
import stat
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from gpuaas.cli.output import note, printable
from gpuaas.cli.storage import remote
from gpuaas.cli.storage.progress import Progress
from gpuaas.sdk import Client
from gpuaas.wire.problem import Problem
from gpuaas.wire.storage_paths import BadPath, folders_above, name_of


@dataclass(frozen=True)
class _Item:
    local: Path | None
    """None for standard input or output."""
    stored: str
    size_bytes: int | None
    """None for a folder."""


def send(client: Client, sources: list[str], destination: str) -> None:
    to, inside = remote.path(destination), remote.means_inside(client, destination)
    _require_one_unless(inside, sources, destination)
    items = [item for source in sources for item in _to_send(source, to, inside)]
    _require_distinct(item.stored for item in items if item.size_bytes is not None)
    made_anyway = {"", *(folder for item in items for folder in folders_above(item.stored))}
    with _progress(items) as progress:
        for item in items:
            if item.size_bytes is not None:
                with item.local.open("rb") if item.local else sys.stdin.buffer as file:
                    entry = client.storage.upload(item.stored, file, progress=progress.moved)
                progress.done(entry.path, entry.size_bytes)
            elif item.stored not in made_anyway:
                client.storage.mkdir(item.stored)


def _to_send(source: str, to: str, inside: bool) -> Iterator[_Item]:
    if source == "-":
        if inside:
            raise Problem(f"Standard input has no name. Give one, as in {remote.MARK}data.tar.")
        yield _Item(None, to, 0)
        return
    # As with cp, `data/.` means what is in it.
    name = source.rstrip("/").rpartition("/")[2]
    local = Path(source)
    yield from _below(local, _stored(to, name, local) if inside and name != ".." else to, local.stat())


def _below(local: Path, stored: str, status: os.stat_result) -> Iterator[_Item]:
    is_folder = stat.S_ISDIR(status.st_mode)
    yield _Item(local, stored, None if is_folder else status.st_size)
    for child in sorted(local.iterdir()) if is_folder else ():
        status = child.lstat()
        if stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode):
            yield from _below(child, _stored(stored, child.name, child), status)
        else:
            note(f"Left out {child}: it is {'a link' if child.is_symlink() else 'not a plain file'}.")


def _stored(folder: str, name: str, local: Path) -> str:
    try:
        return remote.join(folder, name)
    except BadPath as bad:
        raise Problem(f"{printable(str(local))}: {bad} Nothing was copied.") from None


def fetch(client: Client, sources: list[str], destination: str) -> None:
    # A link that the user names is followed.
    to = None if destination == "-" else Path(destination)
    inside = to is not None and (destination.endswith("/") or to.is_dir())
    _require_one_unless(inside, sources, destination)
    items = [item for source in sources for item in _to_fetch(client, source, to, inside)]
    _require_distinct(str(item.local) for item in items if item.size_bytes is not None)
    for item in items:
        if item.local and item.local != to:
            _require_plain(item.local, is_folder=item.size_bytes is None)
    if to and inside:
        to.mkdir(parents=True, exist_ok=True)
    with _progress(items) as progress:
        for item in items:
            if item.size_bytes is not None:
                _fetch_file(client, item, progress)
            elif item.local:
                item.local.mkdir(parents=True, exist_ok=True)


def _to_fetch(client: Client, source: str, to: Path | None, inside: bool) -> Iterator[_Item]:
    path = remote.path(source)
    local = to / name_of(path) if to and inside and not source.endswith("/.") else to
    if file := remote.file_at(client, path):
        yield _Item(local, path, file.size_bytes)
        return
    if not local:
        raise Problem(f"{printable(source)} is a folder, and cannot go to standard output. Name a folder.")
    yield _Item(local, path, None)
    for entry in remote.walk(client, path):
        below = entry.path.removeprefix(path).lstrip("/")
        yield _Item(local / below, entry.path, None if entry.is_folder else entry.size_bytes)


def _require_plain(local: Path, is_folder: bool) -> None:
    if local.is_symlink() or (local.exists() and not (local.is_dir() if is_folder else local.is_file())):
        what = "a link" if local.is_symlink() else f"not a {'folder' if is_folder else 'plain file'}"
        raise Problem(f"{printable(str(local))} is {what}. Move it away. Nothing was copied.")


def _fetch_file(client: Client, item: _Item, progress: Progress) -> None:
    size_bytes = 0
    with _replacing(item.local) as file:
        for chunk in client.storage.download(item.stored):
            size_bytes += file.write(chunk)
            progress.moved(size_bytes)
    progress.done(str(item.local or item.stored), size_bytes)


@contextmanager
def _replacing(local: Path | None) -> Iterator[IO[bytes]]:
    """The old file stays until the new one is whole. A device or a pipe is written to as it is."""
    if local is None or (local.exists() and not local.is_file()):
        with local.open("wb") if local else open(sys.stdout.fileno(), "wb", closefd=False) as file:
            yield file
        return
    local = local.resolve()
    unfinished = local.with_name(f".gpuaas-{os.urandom(8).hex()}")
    try:
        with unfinished.open("xb") as file:
            if local.exists():
                shutil.copymode(local, unfinished)
            yield file
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(local)
    except OSError as error:
        raise Problem(f"Cannot write {printable(str(local))}: {error.strerror}.") from None
    finally:
        unfinished.unlink(missing_ok=True)


def _progress(items: list[_Item]) -> Progress:
    return Progress([item.size_bytes for item in items if item.size_bytes is not None])


def _require_one_unless(inside: bool, sources: list[str], destination: str) -> None:
    if len(sources) > 1 and not inside:
        raise Problem(
            f"Several sources need a folder, and {printable(destination)} is none. End it in a slash."
        )


def _require_distinct(destinations: Iterable[str]) -> None:
    for destination, count in Counter(destinations).items():
        if count > 1:
            raise Problem(
                f"{count} files would become {printable(destination)}. Rename one. Nothing was copied."
            )
