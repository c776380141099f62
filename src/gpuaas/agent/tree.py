"""Reads and adds to a folder that a tenant can write to, even meanwhile. Each of these blocks.

Every step opens one name in a folder that is open already, and follows no link, so nothing leads out of it.
"""

import errno
import heapq
import os
import stat
import tarfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuaas.wire.node_files import DEEPEST, Entry
from gpuaas.wire.streams import CHUNK_BYTES

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def entries(top: Path, path: Sequence[str], after: bytes, limit: int) -> list[Entry]:
    found = []
    with _folder(top, path) as folder, os.scandir(folder) as listing:
        names = (name for each in listing if (name := os.fsencode(each.name)) > after)
        for name in heapq.nsmallest(limit, names):
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=folder)
                kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
                found.append(
                    Entry(name=name, kind=kind, size_bytes=status.st_size, modified_at=status.st_mtime)
                )
    return found


def archive(top: Path, path: Sequence[str]) -> Generator[bytes, None, None]:
    """As tar, with links as links, and without sockets and FIFOs. A wrong path fails before the first chunk."""
    pending = bytearray()
    with _folder(top, path[:-1]) as folder:
        if path:
            os.lstat(path[-1], dir_fd=folder)
        for part in _member(folder, list(path)) if path else _contents(folder, []):
            pending += part
            if len(pending) >= CHUNK_BYTES:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def freed_by_replacing(top: Path, path: Sequence[str]) -> int:
    """In bytes of disk. It raises as `move_in` would if something is in the way."""
    with suppress(FileNotFoundError), _folder(top, path[:-1]) as folder:
        status = os.lstat(_name(path[-1]), dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError
        return status.st_blocks * 512 if status.st_nlink == 1 else 0
    return 0


def move_in(file: Path, top: Path, path: Sequence[str], owner: int | None) -> None:
    """Missing folders are made. A link at the path itself is replaced."""
    with ExitStack() as stack:
        folder = stack.enter_context(_opened(top, None, os.O_DIRECTORY))
        for name in path[:-1]:
            folder = stack.enter_context(_opened_or_made(_name(name), folder, owner))
        os.rename(file, _name(path[-1]), dst_dir_fd=folder)
        os.fsync(folder)


@contextmanager
def _opened_or_made(name: str, folder: int, owner: int | None) -> Iterator[int]:
    made = False
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=folder)
        made = True
    with _opened(name, folder, os.O_DIRECTORY) as inner:
        if made:
            if owner is not None:
                os.fchown(inner, owner, owner)
            os.fchmod(inner, 0o2775)
            os.fsync(folder)
        yield inner


def _name(name: str) -> str:
    if name == ".." or "/" in name:
        raise OSError(errno.ENOENT, "not a name")
    return name


@contextmanager
def _opened(name: str | Path, folder: int | None, flags: int) -> Iterator[int]:
    name = name if folder is None else _name(str(name))
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | flags, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def _folder(top: Path, path: Sequence[str]) -> Iterator[int]:
    with ExitStack() as stack:
        fd = stack.enter_context(_opened(top, None, os.O_DIRECTORY))
        for name in path:
            fd = stack.enter_context(_opened(name, fd, os.O_DIRECTORY))
        yield fd


def _contents(folder: int, path: list[str]) -> Iterator[bytes]:
    if len(path) > DEEPEST:
        raise OSError(errno.ELOOP, f"Folders are nested more than {DEEPEST} deep")
    for name in sorted(os.listdir(folder)):
        with suppress(FileNotFoundError):
            yield from _member(folder, [*path, name])


def _member(folder: int, path: list[str]) -> Iterator[bytes]:
    name, info = path[-1], tarfile.TarInfo("/".join(path))
    status = os.lstat(name, dir_fd=folder)
    if stat.S_ISLNK(status.st_mode):
        info.type, info.linkname = tarfile.SYMTYPE, os.readlink(name, dir_fd=folder)
        yield _header(info, status)
    elif stat.S_ISDIR(status.st_mode):
        info.type = tarfile.DIRTYPE
        with _opened(name, folder, os.O_DIRECTORY) as inner:
            yield _header(info, status)
            yield from _contents(inner, path)
    elif stat.S_ISREG(status.st_mode):
        with _opened(name, folder, 0) as file:
            status = os.fstat(file)
            info.size = left = status.st_size
            yield _header(info, status)
            while left:
                if not (data := os.read(file, min(left, CHUNK_BYTES))):
                    raise OSError(errno.EIO, "A file shrank while it was read")
                left -= len(data)
                yield data
            yield bytes(-info.size % tarfile.BLOCKSIZE)


def _header(info: tarfile.TarInfo, status: os.stat_result) -> bytes:
    info.mode, info.mtime = status.st_mode & 0o777, status.st_mtime
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8")
