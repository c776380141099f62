"""Making the tenant's account, and removing it with what it left.

Its uid is one that no account has, so whatever has that uid is ours to remove, and the next tenant owns none of it.
"""

import asyncio
import grp
import os
import pwd
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from gpuaas.agent import commands
from gpuaas.agent.drivers.metal import file_systems
from gpuaas.agent.drivers.sandbox import removal, users
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.wire.mounts import HOME

NAME = users.NAME
_LOCAL_HOME = Path("/var/lib/gpuaas-tenant")
_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/dev/mqueue", "/run/lock", "/var/crash", "/var/mail")
_JOB_FOLDERS = ("/var/spool/cron", "/var/spool/at")
_LINGER = Path("/var/lib/systemd/linger", NAME)
_KILL_ROUNDS = 50
_PATHS_AT_ONCE = 200
_NO_FAULT = ("Directory not empty", "No such file or directory", "Device or resource busy")


class Made(Struct, frozen=True, kw_only=True):
    """Noted before any of it is made."""

    uid: int
    home: str
    folders: list[str] = []
    """Mount points, outermost first."""


def home() -> Path:
    return Path(HOME) if file_systems.is_local(Path(HOME).parent) else _LOCAL_HOME


def obstacle() -> str | None:
    """Call it only while we have no account."""
    if not (installed("useradd") and installed("userdel")):
        return "useradd is not installed. Install the passwd or shadow-utils package."
    for kind, look_up in (("an account", pwd.getpwnam), ("a group", grp.getgrnam)):
        with suppress(KeyError):
            look_up(NAME)
            return f"It has {kind} named {NAME}, which gpuaas did not make and will not touch. Rename that."
    if os.path.lexists(home()):
        return f"It has {home()}, which gpuaas did not make and will not touch. Move that."
    return None


def is_taken(uid: int) -> bool:
    for look_up in (pwd.getpwuid, grp.getgrgid):
        with suppress(KeyError):
            return bool(look_up(uid))
    return False


async def create(made: Made, groups: Sequence[int], keys: Sequence[str]) -> None:
    uid, folder = str(made.uid), Path(made.home)
    known = [group.gr_name for group in grp.getgrall() if group.gr_gid in groups]
    await commands.call("groupadd", "--gid", uid, NAME)
    await commands.call(
        *("useradd", "--uid", uid, "--gid", uid, "--groups", ",".join(known), "--no-log-init"),
        *("--home-dir", made.home, "--create-home", "--shell", installed("bash") or "/bin/sh"),
        # No password, and yet not locked, which sshd would refuse. With more uids, it could hide processes.
        *("--password", "*", "-K", "SUB_UID_COUNT=0", "-K", "SUB_GID_COUNT=0", "-K", "HOME_MODE=0700", NAME),
    )
    (folder / ".ssh").mkdir(mode=0o700, exist_ok=True)
    (folder / ".ssh/authorized_keys").write_text("".join(f"{key}\n" for key in keys))
    (folder / ".ssh/authorized_keys").chmod(0o600)
    for path in (folder / ".ssh", folder / ".ssh/authorized_keys"):
        os.chown(path, made.uid, made.uid)
    for path in map(Path, made.folders):
        path.mkdir()
        path.chmod(0o755)
        if path.is_relative_to(folder):
            os.chown(path, made.uid, made.uid)


def _exists(made: Made) -> bool:
    with suppress(KeyError):
        return pwd.getpwnam(NAME).pw_uid == made.uid
    return False


async def evict(made: Made) -> None:
    """After this nothing runs as the account, and nothing can start. Raises OSError."""
    if _exists(made):
        await commands.call("usermod", "--expiredate", "1", NAME)
        if _LINGER.exists():
            await commands.call("loginctl", "disable-linger", NAME)
    for _ in range(_KILL_ROUNDS):
        await _delete_owned(made.uid, _JOB_FOLDERS)
        if not _has_processes(made.uid):
            # One of them may have left a job as it died.
            return await _delete_owned(made.uid, _JOB_FOLDERS)
        # One call reaches them all, so none can fork out of its way.
        with suppress(OSError):
            await commands.call(*kill_all(made.uid))
        await asyncio.sleep(0.2)
    raise OSError("a process of the account does not die. It may be stuck in a GPU driver: restart the node")


def kill_all(uid: int) -> list[str]:
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "sh", "-c", "kill -9 -1"]


def _has_processes(uid: int) -> bool:
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            fields = dict(
                line.partition(":\t")[::2] for line in status.read_text(errors="replace").split("\n")
            )
            alive = not fields["State"].startswith("Z") or fields["Threads"] != "1"
            if alive and str(uid) in fields["Uid"].split():
                return True
    return False


async def release_home(made: Made) -> Path | None:
    """With nothing mounted in it any more. None if it is gone, or is not the one that we made."""
    folder = Path(made.home)
    for path in file_systems.mounted_in(folder):
        await commands.call("umount", "--lazy", "--no-canonicalize", str(path))
    return folder if os.path.lexists(folder) and folder.lstat().st_uid == made.uid else None


async def remove(made: Made) -> None:
    """After `evict`. Raises OSError."""
    if folder := await release_home(made):
        await removal.tree(folder)
    await _delete_owned(made.uid, _SHARED_FOLDERS)
    for kind, option in (("shm", "-m"), ("msg", "-q"), ("sem", "-s")):
        header, *rows = map(str.split, Path("/proc/sysvipc", kind).read_text().splitlines())
        for row in (row for row in rows if row[header.index("cuid")] == str(made.uid)):
            await commands.call("ipcrm", option, row[1])
    for path in map(Path, reversed(made.folders)):
        with suppress(OSError):
            path.rmdir()
    if _exists(made):
        await commands.call("userdel", NAME)
    with suppress(KeyError):
        if grp.getgrnam(NAME).gr_gid == made.uid:
            await commands.call("groupdel", NAME)


async def _delete_owned(uid: int, tops: Sequence[str]) -> None:
    """A folder that also holds another's files stays."""
    for top in (Path(top).resolve() for top in tops):
        if not (top.is_dir() and file_systems.is_local(top)):
            continue
        owned = await asyncio.to_thread(_owned_in, top, uid, all_folders=tops is _JOB_FOLDERS)
        for start in range(0, len(owned), _PATHS_AT_ONCE):
            search = ("find", *owned[start : start + _PATHS_AT_ONCE], "-xdev", "-uid", str(uid))
            try:
                await commands.call(*search, "-delete", seconds=3600)
            except commands.CommandFailed as failure:
                if any(not line.endswith(_NO_FAULT) for line in failure.said.splitlines()):
                    raise


def _owned_in(top: Path, uid: int, *, all_folders: bool) -> list[str]:
    """The outermost. It enters no mount, and no folder that the tenant could not, such as one that holds volumes."""
    mounted, folders, owned = set(map(str, file_systems.mounted_in(top))), [str(top)], []
    while folders:
        with suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
            for entry in (entry for entry in entries if entry.path not in mounted):
                with suppress(FileNotFoundError):
                    if (facts := entry.stat(follow_symlinks=False)).st_uid == uid:
                        owned.append(entry.path)
                    elif stat.S_ISDIR(facts.st_mode) and (all_folders or facts.st_mode & stat.S_IXOTH):
                        folders.append(entry.path)
    return owned
