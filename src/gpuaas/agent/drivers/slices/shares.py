"""Volumes reach a guest through virtiofsd, which ends when the guest does."""

import os
import socket
from pathlib import Path

from gpuaas.agent.drivers.sandbox.host import Host
from gpuaas.agent.drivers.sandbox.mounts import Bind
from gpuaas.agent.drivers.sandbox.processes import Process, spawn
from gpuaas.agent.drivers.sandbox.toolchain import from_util_linux

_PLACES = ("/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd", "/usr/lib/virtiofsd")
# The guest's root can remount what it likes, so the options are set out here, in a namespace that no one else sees.
_SERVE = """
for each in $KEEPERS; do echo 0 >"$each"; done
mount --bind "$2" "$3" && mount -o "remount,bind,nodev,nosuid,$4" "$3" &&
    exec "$1" --fd=3 -o "source=$3" -o modcaps=-mknod
"""


def server() -> str | None:
    return next((place for place in _PLACES if os.access(place, os.X_OK)), None)


def serve(host: Host, bind: Bind, address: Path) -> Process:
    if (program := server()) is None:
        raise OSError("volumes need virtiofsd on its node")
    (mount_point := address.with_suffix("")).mkdir()
    keepers = " ".join(each.entrance for each in host.cgroups.keepers)
    script = _SERVE.replace("$KEEPERS", keepers)
    words = [from_util_linux("unshare"), "--mount", "--propagation=slave", host.shell, "-c", script, "sh"]
    words += [program, bind.source, str(mount_point), "ro" if bind.read_only else "rw"]
    with socket.socket(socket.AF_UNIX) as listener, Path(os.devnull).open("r+") as nothing:
        listener.bind(str(address))
        address.chmod(0o666)
        listener.listen()
        return spawn(words, {**dict.fromkeys((0, 1, 2), nothing.fileno()), 3: listener.fileno()})
