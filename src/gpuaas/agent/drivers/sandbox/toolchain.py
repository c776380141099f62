"""The programs that a sandbox is built from."""

import re
import shutil

from gpuaas.agent.commands import HELPER_PATH
from gpuaas.agent.drivers.sandbox.processes import run
from gpuaas.agent.programs import fetch
from gpuaas.wire.problem import Problem


def installed(name: str) -> str | None:
    return shutil.which(name, path=HELPER_PATH)


def from_util_linux(name: str) -> str:
    if path := installed(name):
        return path
    raise Problem(f"`{name}` is not installed. Install the util-linux package.")


def shell() -> str:
    """dash starts fastest, and keeps the fewest variable names to itself."""
    return installed("dash") or "/bin/sh"


async def setpriv() -> tuple[str, ...]:
    words = (from_util_linux("setpriv"), "--inh-caps=-setuid,-setgid,-setpcap")
    # Before 2.37 it refuses "all" on a kernel newer than itself. no_new_privs keeps the set unreachable.
    return words if await run(*words, "--bounding-set=-all", "true") else (*words, "--bounding-set=-all")


async def bubblewrap() -> str:
    # 0.7 brought --size.
    return await _installed_or_fetched("bwrap", "bubblewrap", minimum=(0, 7))


async def slirp4netns() -> str:
    return await _installed_or_fetched("slirp4netns", "slirp4netns", minimum=(1, 0))


async def _installed_or_fetched(name: str, package: str, minimum: tuple[int, int]) -> str:
    if path := installed(name):
        version = re.search(r"(\d+)\.(\d+)", await run(path, "--version"))
        if version and (int(version[1]), int(version[2])) >= minimum:
            return path
    return str(await fetch(package) / name)
