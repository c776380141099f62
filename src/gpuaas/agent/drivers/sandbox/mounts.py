"""The folders that a workload gets besides its own: volumes, the site's folders, and a sent folder's archive."""

import asyncio
import errno
import os
import struct
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.sandbox import accounts
from gpuaas.agent.drivers.sandbox.host import Host
from gpuaas.agent.drivers.sandbox.record import CellEntry
from gpuaas.agent.store import Store
from gpuaas.wire import mounts
from gpuaas.wire.workloads import VolumeMount, VolumePlace, WorkloadSpec

_PATIENCE_SECONDS = 60
# As the kernel's posix_acl_xattr.h has it: the version, then a tag, permissions and an unused id for the owner,
# the group and others. A default ACL takes the place of the umask.
_GROUP_MAY_WRITE = struct.pack("<I" + "HHi" * 3, 2, 0x01, 0o7, -1, 0x04, 0o7, -1, 0x20, 0o5, -1)


class Bind(NamedTuple):
    source: str
    path: str
    read_only: bool


async def prepare(host: Host, spec: WorkloadSpec) -> list[Bind]:
    """Makes the folder of a new volume, and checks the rest."""
    if not (spec.volumes or spec.host_mounts or spec.user or spec.sent_folder):
        return []
    try:
        # A network file system that is away makes its callers wait, and the agent must go on.
        return await asyncio.wait_for(asyncio.to_thread(_prepare, host, spec), _PATIENCE_SECONDS)
    except TimeoutError:
        raise StartFailed(
            "mount_unavailable", "A file system that it mounts does not answer. Ask an admin."
        ) from None


def make_points_in_home(cell: Path, binds: Sequence[Bind], owner: CellEntry | None) -> None:
    """Left to bubblewrap, the folders on the way would be root's."""
    for path in (PurePosixPath(bind.path) for bind in binds):
        folder = cell / "home"
        for name in path.relative_to(mounts.HOME).parts if path.is_relative_to(mounts.HOME) else ():
            (folder := folder / name).mkdir(exist_ok=True)
            if owner:
                os.chown(folder, owner.uid, owner.gid)


def _prepare(host: Host, spec: WorkloadSpec) -> list[Bind]:
    binds = [Bind(_volume(host, spec, each), each.path, each.read_only) for each in spec.volumes]
    binds += [Bind(_of_site(host, each.source), each.path, True) for each in spec.host_mounts]
    if spec.user and spec.user.home:
        binds.append(Bind(_of_site(host, spec.user.home), spec.user.home, False))
    if nested := mounts.clash(bind.path for bind in binds):
        raise StartFailed("invalid_workload", f"The mounts {' and '.join(nested)} overlap. Move one of them.")
    if spec.sent_folder:
        binds.append(Bind(str(host.store.sent_archive(spec.id)), mounts.SENT_ARCHIVE, True))
    return binds


def _of_site(host: Host, source: str) -> str:
    try:
        real = os.path.realpath(source, strict=True)
    except OSError as error:
        raise StartFailed(
            "mount_unavailable", f"The node cannot open {source}: {error.strerror}. Ask an admin."
        ) from None
    if any(mounts.overlap(real, str(folder)) for folder in host.private):
        raise StartFailed(
            "mount_unavailable", f"{source} overlaps a folder that the node keeps closed. Ask an admin."
        )
    return real


def _volume(host: Host, spec: WorkloadSpec, mount: VolumeMount) -> str:
    owner = accounts.project_id(host.ids, spec.project_id) if host.ids else None
    try:
        return str(volume_folder(host.store, mount.place, owner, new=mount.new))
    except OSError as error:
        raise StartFailed(
            "volume_unavailable",
            f"The node cannot use the volume {mount.name}: {error.strerror}. Ask an admin.",
        ) from None


def volume_folder(store: Store, place: VolumePlace, owner: int | None, *, new: bool) -> Path:
    """Blocks, and raises OSError."""
    folder = store.volume(place)
    if new:
        if place.file_system is None:
            folder.parents[1].mkdir(mode=0o700, exist_ok=True)
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        _make(folder, owner)
    # Later it is never made anew: an empty folder would hide that a disk is not mounted.
    found, wanted = folder.lstat().st_uid, os.geteuid() if owner is None else owner
    if found != wanted:
        raise OSError(errno.EPERM, f"its folder belongs to uid {found}, and this node needs {wanted}")
    if owner is not None:
        # `rsync -a` sets it, and would shut out the project's mapped users.
        folder.chmod(0o2770)
    return folder


def _make(folder: Path, owner: int | None) -> None:
    """Mapped users keep their own uids, and share it through the project's group."""
    folder.mkdir(mode=0o700, exist_ok=True)
    if owner is None:
        return
    os.chown(folder, owner, owner, follow_symlinks=False)
    try:
        os.setxattr(folder, "system.posix_acl_default", _GROUP_MAY_WRITE)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
