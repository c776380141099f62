"""Unpacks an archive whose content a workload chose. Nothing in it can write outside the target folder.

Each step opens one name in a folder that is open already, and follows no link. tarfile's own filters check a path
and then use it, which links have got past more than once.
"""

import errno
import io
import os
import re
import shutil
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gpuaas.sdk._bodies import CHUNK_BYTES
from gpuaas.sdk._errors import FileProblem, Unreachable
from gpuaas.wire.volumes import Fetched

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_IN_THE_WAY = (errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.ENOTEMPTY)
_GIT_FOLDER = re.compile(r"((?:[^/]*/)*?\.git)(/|\Z)", re.IGNORECASE)
_UP_THEN_DOWN = re.compile(r"((?:\.\./)*)(?!/)(.*)", re.DOTALL)


class _LeftOut(Exception):
    """Says why."""


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(next(chunks, b""))

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        part, self._rest = self._rest[: len(buffer)], self._rest[len(buffer) :]
        buffer[: len(part)] = part
        return len(part)


def unpack(
    chunks: Iterator[bytes], target: Path, as_sent: Mapping[str, float], *, with_git: bool = False
) -> Fetched:
    """Files whose times are still those of `as_sent` are passed over, so edits made here meanwhile stay."""
    source = _Chunks(chunks)
    files, size_bytes, left_out = 0, 0, {}
    target.mkdir(parents=True, exist_ok=True)
    try:
        with (
            _opened(target, None) as top,
            tarfile.open(fileobj=source, mode="r|", bufsize=CHUNK_BYTES) as tar,
        ):
            for member in tar:
                if member.name in as_sent and abs(as_sent[member.name] - member.mtime) < 1e-5:
                    continue
                if not with_git and (git := _GIT_FOLDER.match(member.name)):
                    left_out[git[1]] = "git may run what is in it"
                    continue
                try:
                    _extract(tar, member, top)
                except _LeftOut as why:
                    left_out[member.name] = str(why)
                else:
                    files, size_bytes = files + (not member.isdir()), size_bytes + member.size
    except tarfile.TarError as error:
        raise Unreachable(f"The archive is damaged ({error}). Fetch it again.") from error
    # A download that was cut between two files says so only at its end.
    for _ in chunks:
        pass
    return Fetched(files=files, size_bytes=size_bytes, left_out=left_out)


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, top: int) -> None:
    *folders, name = names = member.name.split("/")
    if {"", ".", ".."} & set(names):
        raise _LeftOut("its name leads outside the folder")
    if not (member.isdir() or member.isreg() or member.issym()):
        raise _LeftOut("it is not a file, a folder or a link")
    if member.issym() and not _stays_inside(member.linkname, len(folders)):
        raise _LeftOut(f"it is a link to {member.linkname}, which may lead outside the folder")
    try:
        with ExitStack() as stack:
            folder = top
            for each in names if member.isdir() else folders:
                with suppress(FileExistsError):
                    os.mkdir(each, dir_fd=folder)
                folder = stack.enter_context(_opened(each, folder))
            if not member.isdir():
                _replace(tar, member, folder, name)
    except OSError as error:
        if error.errno in _IN_THE_WAY:
            raise _LeftOut("a link, or something of another kind, is in its way here") from None
        raise FileProblem(
            f"Cannot write {member.name}: {error.strerror}. What was here is unharmed. Fetch it again."
        ) from error


def _stays_inside(link: str, depth: int) -> bool:
    """A `..` after a name could follow another link, so only those at the start are allowed."""
    parts = _UP_THEN_DOWN.fullmatch(f"{link}/")
    return bool(parts and len(parts[1]) // 3 <= depth and ".." not in parts[2].split("/"))


def _replace(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: int, name: str) -> None:
    """Whole or not at all."""
    draft = f".gpuaas-{os.urandom(8).hex()}"
    try:
        if member.issym():
            os.symlink(member.linkname, draft, dir_fd=folder)
        else:
            mode = member.mode & 0o777 | 0o600
            with os.fdopen(
                os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb"
            ) as file:
                content = tar.extractfile(member)
                assert content
                shutil.copyfileobj(content, file, CHUNK_BYTES)
            with suppress(OverflowError, ValueError):
                os.utime(draft, (member.mtime, member.mtime), dir_fd=folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


@contextmanager
def _opened(name: str | Path, folder: int | None) -> Iterator[int]:
    fd = os.open(name, _FOLDER if folder is None else _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
    try:
        yield fd
    finally:
        os.close(fd)
