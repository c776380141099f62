"""Where in a sandbox something may be mounted."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import PurePosixPath

HOME = "/home/tenant"
SYSTEM_FOLDERS = ("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
KIT = "/.gpuaas"
"""In an image: a shell and a few tools of the node's."""
SENT_ARCHIVE = "/run/sent-folder.tar.gz"

_TAKEN = (*SYSTEM_FOLDERS, "/dev", "/proc", "/sys", "/run", "/tmp", "/var/run", "/var/tmp", KIT)
_LONGEST_NAME_BYTES = 255


def absolute(text: str) -> str:
    """In its one spelling. Raises ValueError."""
    names = [name for name in text.split("/") if name not in ("", ".")]
    if not text.startswith("/") or not names:
        raise ValueError("must be an absolute path below /, such as /data")
    if ".." in names:
        raise ValueError("must not hold `..`")
    if any(character < " " for character in text):
        raise ValueError("must not hold control characters")
    if any(len(name.encode()) > _LONGEST_NAME_BYTES for name in names):
        raise ValueError(f"must not hold a name of more than {_LONGEST_NAME_BYTES} bytes")
    return "/" + "/".join(names)


def mount_point(text: str) -> str:
    """Raises ValueError for a place that the sandbox needs for itself."""
    path = absolute(text)
    if path == "/home":
        raise ValueError(f"would cover {HOME}. Choose another path, such as /data")
    if taken := next((folder for folder in _TAKEN if overlap(path, folder)), None):
        raise ValueError(f"overlaps the sandbox's own {taken}. Choose another path, such as /data")
    return path


def overlap(one: str, other: str) -> bool:
    return PurePosixPath(one).is_relative_to(other) or PurePosixPath(other).is_relative_to(one)


def clash(paths: Iterable[str]) -> tuple[str, str] | None:
    """Mounts may not nest: the way to the inner one would lead through links that a tenant can make."""
    return next((pair for pair in combinations(paths, 2) if overlap(*pair)), None)
