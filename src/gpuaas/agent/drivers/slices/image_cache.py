"""The node's copies of catalog images, by checksum. Nothing reads a download before its checksum is right."""

import asyncio
import hashlib
import http.client
import os
import re
import shutil
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.slices import layers
from gpuaas.wire.workloads import VmImage

_OURS = re.compile(r"[0-9a-f]{64}(\.part|\.new)?")
_SILENCE_SECONDS = 60
_TELL_EVERY_SECONDS = 2
_UNUSED_SECONDS = 30 * 86400


class ImageCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._done_bytes: dict[str, int] = {}
        folder.mkdir(mode=0o700, exist_ok=True)
        for each in (each for each in folder.iterdir() if _OURS.fullmatch(each.name)):
            if each.suffix or time.time() - each.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(each)

    async def get(self, image: VmImage, progress: Callable[[int], None]) -> Path:
        """A folder of layers. Safe to cancel. Raises StartFailed or OSError."""
        telling = asyncio.create_task(self._tell(image, progress))
        try:
            async with self._turns[image.sha256]:
                if not (folder := self._folder / image.sha256).exists():
                    await self._fetch(image, folder)
        finally:
            telling.cancel()
        os.utime(folder)
        return folder

    async def _tell(self, image: VmImage, progress: Callable[[int], None]) -> None:
        told = 0
        while True:
            await asyncio.sleep(_TELL_EVERY_SECONDS)
            if (done := self._done_bytes.get(image.sha256, 0)) != told:
                progress(told := done)

    async def _fetch(self, image: VmImage, folder: Path) -> None:
        draft, give_up = folder.with_suffix(".part"), threading.Event()
        draft.mkdir(exist_ok=True)
        try:
            found = await asyncio.to_thread(self._download, image, file := draft / "download", give_up)
            if found != image.sha256:
                raise _unusable("image_checksum_mismatch", f"has the SHA-256 {found}, and not the catalog's")
            facts = await layers.describe(file)
            if (
                facts["format"] not in ("qcow2", "raw")
                or "backing-filename" in facts
                or "'data-file'" in str(facts)
            ):
                raise _unusable("image_invalid", "is not a qcow2 or raw disk that stands alone")
            file.rename(draft / f"layer0.{facts['format']}")
            await asyncio.to_thread(layers.freeze, draft, folder)
        finally:
            give_up.set()
            self._done_bytes.pop(image.sha256, None)
            shutil.rmtree(draft, ignore_errors=True)

    def _download(self, image: VmImage, file: Path, give_up: threading.Event) -> str:
        checksum = hashlib.sha256()
        with file.open("wb") as copy:
            try:
                source = urllib.request.urlopen(image.url, timeout=_SILENCE_SECONDS)
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise _unusable("image_not_found", f"cannot be fetched ({error})") from None
            with source:
                while not give_up.is_set() and (chunk := _read(source.read)):
                    checksum.update(chunk)
                    copy.write(chunk)
                    self._done_bytes[image.sha256] = copy.tell()
        return checksum.hexdigest()


def _read(read: Callable[[int], bytes]) -> bytes:
    try:
        return read(layers.MIB)
    except (OSError, http.client.HTTPException) as error:
        raise _unusable("image_pull_failed", f"stopped coming ({error})") from None


def _unusable(code: str, cause: str) -> StartFailed:
    return StartFailed(code, f"Its image {cause}. Choose another, or tell an admin.")
