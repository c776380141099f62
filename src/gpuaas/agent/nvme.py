"""NVMe disks, known by WWID, since their names change from boot to boot."""

import asyncio
import errno
import fcntl
import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpuaas.agent.pci import SYSFS, text_of

MIB = 1024 * 1024
# From <linux/fs.h>.
_REREAD_PARTITIONS, _FLUSH_BUFFERS, _ZERO_OUT = 0x125F, 0x1261, 0x127F
_STEP_BYTES = 1024 * MIB
_SAMPLES = 64


def listed(sysfs: Path = SYSFS) -> dict[str, Path]:
    """Each with its folder in sysfs. A multipath disk's single paths are hidden."""
    folders = (each for each in sorted(sysfs.glob("block/nvme*")) if text_of(each / "hidden") != "1")
    return {wwid: folder for folder in folders if (wwid := text_of(folder / "wwid"))}


def device(wwid: str) -> Path:
    if (folder := listed().get(wwid)) is None:
        raise OSError(f"the node has no disk {wwid}")
    return Path("/dev", folder.name)


@contextmanager
def claimed(wwid: str) -> Iterator[int]:
    """The kernel refuses this while any of it is mounted, in any namespace, or is swap, or part of a RAID or LVM."""
    path = device(wwid)
    try:
        fd = os.open(path, os.O_RDWR | os.O_EXCL)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise OSError(f"the disk {wwid} ({path}) is mounted or in use on the node") from None
        raise
    try:
        yield fd
    finally:
        os.close(fd)


def is_blank(path: Path) -> bool:
    """At both ends, where partition tables and signatures lie."""
    with path.open("rb") as disk:
        size = disk.seek(0, os.SEEK_END)
        return all(_zeros_at(disk.fileno(), offset) for offset in (0, max(0, size - MIB)))


async def wipe(wwid: str) -> None:
    """Zeroes all of it, and reads samples back. A discard alone would promise nothing. Raises OSError."""
    with claimed(wwid) as fd:
        size = os.lseek(fd, 0, os.SEEK_END)
        for start in range(0, size, _STEP_BYTES):
            await _off_the_loop(fd, _zero, start, min(_STEP_BYTES, size - start))
        await _off_the_loop(fd, _verify, size, wwid)


async def _off_the_loop(fd: int, step: Callable[..., None], *arguments: object) -> None:
    """With a descriptor of its own, since a cancelled caller's number may come to name another disk."""

    def run(own: io.FileIO) -> None:
        with own:
            step(own.fileno(), *arguments)

    await asyncio.to_thread(run, io.FileIO(os.dup(fd), "r+"))


def _zero(fd: int, start: int, length: int) -> None:
    fcntl.ioctl(fd, _ZERO_OUT, struct.pack("QQ", start, length))


def _verify(fd: int, size: int, wwid: str) -> None:
    os.fsync(fd)
    fcntl.ioctl(fd, _FLUSH_BUFFERS)
    last = max(0, size - MIB)
    if not all(_zeros_at(fd, last * step // _SAMPLES) for step in range(_SAMPLES + 1)):
        raise OSError(f"the disk {wwid} still holds data after its wipe")
    with suppress(OSError):
        fcntl.ioctl(fd, _REREAD_PARTITIONS)


def _zeros_at(fd: int, offset: int) -> bool:
    return not os.pread(fd, MIB, offset).strip(b"\0")
