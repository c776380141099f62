"""The few programs that every container gets at /.gpuaas, so that an image needs no shell, tar or SFTP server."""

import os
import re
import shutil
from pathlib import Path

from gpuaas.agent.drivers.sandbox.images.engine import Engine
from gpuaas.agent.drivers.sandbox.processes import run
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.wire.mounts import KIT

_SFTP_SERVERS = ("usr/lib*/openssh/sftp-server", "usr/lib*/ssh/sftp-server")


async def build(engine: Engine, folder: Path) -> None:
    """Afresh. Running containers have hard links to the last one's files."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shutil.copy(engine.busybox, folder / "busybox")
    os.link(folder / "busybox", folder / "sh")
    if server := next((file for pattern in _SFTP_SERVERS for file in Path("/").glob(pattern)), None):
        listed = await run(installed("ldd") or "ldd", str(server))
        for file in (server, *re.findall(r"(/\S+) \(0x", listed)):
            shutil.copy(file, folder)
        if loader := re.search(r"/(ld-[^/\s]+) \(0x", listed):
            start = f"exec {KIT}/{loader[1]} --inhibit-cache --library-path {KIT} {KIT}/sftp-server"
            (folder / "sftp").write_text(f"#!{KIT}/sh\nunset LD_PRELOAD\n{start}\n")
    for file in folder.iterdir():
        file.chmod(0o755)


def lend(folder: Path, to: Path) -> None:
    to.mkdir()
    to.chmod(0o755)
    for file in folder.iterdir():
        os.link(file, to / file.name)
