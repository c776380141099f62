"""Which file systems are this machine's own. Nothing on any other is ever removed."""

import re
from pathlib import Path
from typing import NamedTuple

_LOCAL = {
    "ext2",
    "ext3",
    "ext4",
    "xfs",
    "btrfs",
    "zfs",
    "f2fs",
    "bcachefs",
    "tmpfs",
    "mqueue",
    "overlay",
    "rootfs",
}


class Mount(NamedTuple):
    path: Path
    kind: str


def mounts() -> list[Mount]:
    found = []
    for line in Path("/proc/thread-self/mountinfo").read_text(errors="surrogateescape").split("\n")[:-1]:
        own, _, general = line.partition(" - ")
        path = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), own.split(" ")[4])
        found.append(Mount(Path(path), general.split(" ")[0]))
    return found


def is_local(path: Path) -> bool:
    real = path.resolve()
    holders = [each for each in mounts() if real.is_relative_to(each.path)]
    return max(reversed(holders), key=lambda each: len(each.path.parts)).kind in _LOCAL


def mounted_in(folder: Path) -> list[Path]:
    """The folder itself counts. Deepest first."""
    return sorted((each.path for each in mounts() if each.path.is_relative_to(folder)), reverse=True)
