"""Bringing an image to the node. The registry is asked each time, so a copy here gives nobody a private image."""

import asyncio
import base64
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpuaas.agent.commands import HELPER_PATH
from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.sandbox import toolchain
from gpuaas.agent.drivers.sandbox.images import engine
from gpuaas.agent.drivers.sandbox.images.cache import Cache
from gpuaas.wire.images import registry_of
from gpuaas.wire.workloads import Image

_REPORT_SECONDS = 1
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_FAULTS = (
    ("no space left", "node_disk_full", "The node's disk has no room for {image}. Ask an admin."),
    (
        "digest did not match|does not match provided manifest digest",
        "image_corrupt",
        "What {host} sent for {image} does not match its checksum. Push the image again.",
    ),
    (
        "unauthorized|authentication required|access to the resource is denied|invalid username",
        "image_unauthorized",
        "{host} refuses {image}. Check its name and, if it is private, `gpuaas registries login {host}`.",
    ),
    ("manifest unknown|name unknown", "image_not_found", "There is no {image}. Check its name and tag."),
    (
        "toomanyrequests",
        "image_pull_failed",
        "{host} limits pulls. Try later, or `gpuaas registries login {host}`.",
    ),
    ("no image found in", "image_unsuitable", "{image} has no build for this node's processor."),
)


class Puller:
    def __init__(self, folder: Path) -> None:
        self._downloads = folder / "downloads"
        self._cache = Cache(folder / "used.json")
        shutil.rmtree(self._downloads, ignore_errors=True)

    async def pull(self, image: Image, progress: Callable[[int], None]) -> Image:
        """With its `local_id`. `progress` takes the bytes that have come. Raises StartFailed."""
        try:
            await self._cache.make_room()
            self._downloads.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._downloads) as folder:
                local_id = await _download(image, Path(folder), progress)
            self._cache.used(local_id)
        except OSError as error:
            raise _failure(image, str(error)) from error
        return replace(image, local_id=local_id, login=None)


async def _download(image: Image, folder: Path, progress: Callable[[int], None]) -> str:
    # Always one of ours, or podman would lend tenants the logins of the node's root.
    logins = {}
    if image.login:
        secret = base64.b64encode(f"{image.login.username}:{image.login.password}".encode())
        logins[registry_of(image.reference)] = {"auth": secret.decode()}
    (folder / "logins.json").write_bytes(msgspec.json.encode({"auths": logins}))
    (blobs := folder / "blobs").mkdir()
    proxies = {name: value for name, value in os.environ.items() if name.lower() in _PROXIES}
    process = await asyncio.create_subprocess_exec(
        *(toolchain.from_util_linux("setpriv"), "--pdeathsig=KILL", "podman", "pull", "--quiet"),
        # Without the prefix, a name such as oci:5000/x would be a path on this node.
        *(f"--authfile={folder}/logins.json", f"docker://{image.reference}"),
        env={"PATH": HELPER_PATH, "TMPDIR": str(blobs), **proxies},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    finished, most = asyncio.ensure_future(process.communicate()), 0
    try:
        progress(0)
        while not (await asyncio.wait([finished], timeout=_REPORT_SECONDS))[0]:
            if (size := _size(blobs)) > most:
                progress(most := size)
    finally:
        if not finished.done():
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await asyncio.wait([finished])
    printed, errors = finished.result()
    if process.returncode:
        raise OSError(engine.last_error(errors.decode(errors="replace")))
    return printed.decode().split()[-1]


def _size(folder: Path) -> int:
    """podman tells its progress only to a terminal, but keeps each layer here until it has them all."""
    total = 0
    with contextlib.suppress(FileNotFoundError):
        for file in folder.glob("*/*"):
            total += file.stat().st_size
    return total


def _failure(image: Image, said: str) -> StartFailed:
    for pattern, code, reason in _FAULTS:
        if re.search(pattern, said, re.IGNORECASE):
            return StartFailed(code, reason.format(image=image.reference, host=registry_of(image.reference)))
    return StartFailed("image_pull_failed", f"The node could not pull {image.reference}: {said}.")
