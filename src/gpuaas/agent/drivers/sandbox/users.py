"""Real uids for workloads. They need no entry in the host's user database."""

import errno
import os
import pwd
import secrets
import socket
from pathlib import Path

NAME = "tenant"
UID_WITHOUT_ROOT = 1000
IDS_OF_A_CONTAINER = 65536

# Both are unassigned in https://systemd.io/UIDS-GIDS. The second is for a node that is itself a container.
_RANGES = (range(0x7000_0000, 0x7FFE_0000), range(60706, 61184))
_LEASE_ATTEMPTS = 1000


def spare_ids() -> range | None:
    """The ids that this agent may give out, if it is root. The first is the network helpers'."""
    if os.geteuid() != 0:
        return None
    return next((ids for ids in _RANGES if _mapped(ids, "uid_map") and _mapped(ids, "gid_map")), None)


def for_projects(ids: range) -> range:
    """The last quarter, which is never leased."""
    return ids[len(ids) * 3 // 4 :]


def for_images(ids: range) -> range:
    """The first id of each container's block, in the third quarter. Empty where ids are few."""
    return range(ids[len(ids) // 2], for_projects(ids).start - IDS_OF_A_CONTAINER, IDS_OF_A_CONTAINER)


def lease(ids: range, *, block: bool = False) -> tuple[int, socket.socket]:
    """A uid, and a socket that keeps every agent from taking it for as long as some process holds that."""
    holder, blocks = socket.socket(socket.AF_UNIX), for_images(ids)
    for _ in range(_LEASE_ATTEMPTS):
        uid = secrets.choice(blocks if block else range(ids[1], (blocks or for_projects(ids)).start))
        try:
            holder.bind(f"\0gpuaas-uid-{uid}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                holder.close()
                raise
        else:
            return uid, holder
    holder.close()
    raise OSError(errno.EUSERS, "Every uid set aside for workloads is in use")


def operator_homes() -> list[Path]:
    homes = [os.environ.get("HOME", "")]
    for uid in (str(os.geteuid()), os.environ.get("SUDO_UID", "")):
        try:
            homes.append(pwd.getpwuid(int(uid)).pw_dir)
        except (KeyError, ValueError):
            continue
    return [Path(home) for home in homes if home]


def _mapped(ids: range, file: str) -> bool:
    rows = [[int(n) for n in line.split()] for line in Path("/proc/self", file).read_text().splitlines()]
    return any(first <= ids.start and ids.stop <= first + count for first, _, count in rows)
