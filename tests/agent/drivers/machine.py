"""A private view of the file system, in which a test can change /dev, /etc and /usr/src as it likes."""

import contextlib
import os
import stat
import sys
import tempfile
from pathlib import Path

from tests.rigs.components import ROOT, require_root
from tests.rigs.network import libc

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
MS_BIND, MS_REC, MS_PRIVATE = 0x1000, 0x4000, 0x40000

SYSTEM_FOLDER = Path("/usr/src")
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}


def mount(source, target, kind="", flags=0, options=""):
    libc("mount", os.fsencode(source), os.fsencode(target), kind.encode(), flags, options.encode())


def device(path, numbers=DEVICES["zero"], mode=0o666, gid=0):
    Path(path).parent.mkdir(exist_ok=True)
    os.mknod(path, stat.S_IFCHR, os.makedev(*numbers))
    os.chown(path, 0, gid)
    Path(path).chmod(mode)
    return path


@contextlib.contextmanager
def private_machine():
    """Gives a scratch folder that every user can reach."""
    require_root()
    with tempfile.TemporaryDirectory(prefix="gpuaas-test-") as name, _private_mounts():
        scratch = Path(name)
        scratch.chmod(0o755)
        mount("tmpfs", "/dev", "tmpfs", options="mode=755")
        for device_name, numbers in DEVICES.items():
            device(f"/dev/{device_name}", numbers)
        device("/dev/net/tun", (10, 200), mode=0o600)
        mount("tmpfs", SYSTEM_FOLDER, "tmpfs", options="mode=755")
        upper, work = Path("/dev/.etc"), Path("/dev/.etc-work")
        upper.mkdir()
        work.mkdir()
        mount("overlay", "/etc", "overlay", options=f"lowerdir=/etc,upperdir={upper},workdir={work}")
        Path("/etc/resolv.conf").unlink(missing_ok=True)
        Path("/etc/resolv.conf").write_text("nameserver 127.0.0.53\n")
        yield scratch


def open_python_to_everyone():
    """Python or the checkout may lie under a closed home. Show them through an open folder in its place."""
    needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, ROOT)}
    closed = {
        parent for path in needed for parent in path.parents if not parent.stat().st_mode & stat.S_IXOTH
    }
    handles = {path: os.open(path, os.O_PATH) for path in sorted(needed) if closed & set(path.parents)}
    for parent in sorted(closed):
        if parent.exists():
            mount("tmpfs", parent, "tmpfs", options="mode=755")
    for path, handle in handles.items():
        path.mkdir(parents=True, exist_ok=True)
        mount(f"/proc/self/fd/{handle}", path, flags=MS_BIND)
        os.close(handle)


@contextlib.contextmanager
def _private_mounts():
    outside, cwd = os.open("/proc/thread-self/ns/mnt", os.O_RDONLY), Path.cwd()
    libc("unshare", CLONE_NEWNS)
    try:
        mount("none", "/", flags=MS_REC | MS_PRIVATE)
        yield
    finally:
        # Threads that started meanwhile share our root, and setns refuses that.
        libc("unshare", CLONE_FS)
        libc("setns", outside, CLONE_NEWNS)
        os.close(outside)
        os.chdir(cwd)


def terminals():
    """The rest of a real /dev."""
    device("/dev/ptmx", (5, 2))
    for name, folder in (("devpts", "/dev/pts"), ("tmpfs", "/dev/shm")):
        Path(folder).mkdir(exist_ok=True)
        mount(name, folder, name, options="gid=5,mode=620" if name == "devpts" else "")
    Path("/dev/fd").symlink_to("/proc/self/fd")
