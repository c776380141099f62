"""PostgreSQL refuses to run as root, and root's folders are closed to everyone else.

Rather than open them up, the program gets a mount namespace in which each closed parent is replaced by an empty
folder that leads only to what it needs. Paths mean the same inside and out.
"""

import ctypes
import os
import pwd
from collections.abc import Sequence
from pathlib import Path

_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_libc = ctypes.CDLL(None, use_errno=True)


def database_user() -> pwd.struct_passwd:
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def become(user: pwd.struct_passwd, needs: Sequence[Path]) -> None:
    """For a child that was just forked."""
    closed = {path: parent for path in needs if (parent := _first_closed_parent(path))}
    if closed:
        _check(_libc.unshare(_CLONE_NEWNS))
        _mount("none", Path("/"), "", _MS_REC | _MS_SLAVE)
        handles = {path: os.open(path, os.O_PATH) for path in closed}
        for parent in set(closed.values()):
            _mount("tmpfs", parent, "tmpfs", 0, "mode=755")
        os.umask(0o022)
        for path, handle in handles.items():
            path.mkdir(parents=True, exist_ok=True)
            _mount(f"/proc/self/fd/{handle}", path, "", _MS_BIND | _MS_REC)
    os.chdir("/")
    os.setgroups([])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)


def _first_closed_parent(path: Path) -> Path | None:
    return next((parent for parent in reversed(path.parents) if not parent.stat().st_mode & 0o001), None)


def _mount(source: str, target: Path, kind: str, flags: int, options: str = "") -> None:
    _check(
        _libc.mount(source.encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags), options.encode())
    )


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
