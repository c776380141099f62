"""The server's memory through a 2 GiB upload and its download. Fails unless it stays flat."""

import hashlib
import io
import os
import tempfile
import time
from pathlib import Path

import psutil
from rig import cloud, require

from gpuaas.sdk import Client

MIB = 1024 * 1024
SIZE_MIB, WARM_UP_MIB, MOST_GROWTH_MIB = 2048, 32, 32


class Noise(io.RawIOBase):
    """A file of any size that takes no disk."""

    def __init__(self, size_bytes):
        self._left, self._block, self.digest = size_bytes, os.urandom(MIB), hashlib.sha256()

    def read(self, size):
        chunk = (self._left.to_bytes(8) + self._block[:size])[: min(size, self._left)]
        self._left -= len(chunk)
        self.digest.update(chunk)
        return chunk


class Watch:
    """The most that the server held in each quarter of a transfer."""

    def __init__(self, server, size_bytes):
        self._server, self._size_bytes, self._began = server, size_bytes, time.perf_counter()
        self.peaks_mib = [0, 0, 0, 0]

    def moved(self, so_far):
        quarter = min(3, so_far * 4 // self._size_bytes)
        self.peaks_mib[quarter] = max(self.peaks_mib[quarter], self._server.memory_info().rss / MIB)
        self.mib_per_second = so_far / MIB / (time.perf_counter() - self._began)


def there_and_back(storage, server, size_bytes):
    source, up = Noise(size_bytes), Watch(server, size_bytes)
    up.moved(storage.upload("noise", source, progress=up.moved).size_bytes)
    down, digest, so_far = Watch(server, size_bytes), hashlib.sha256(), 0
    for chunk in storage.download("noise"):
        digest.update(chunk)
        down.moved(so_far := so_far + len(chunk))
    require(so_far == size_bytes and digest.digest() == source.digest.digest(), "the file came back changed.")
    return {"Upload": up, "Download": down}


def main():
    with tempfile.TemporaryDirectory() as folder, cloud(Path(folder)) as (process, env, _):
        server = psutil.Process(process.pid)
        with Client(env["GPUAAS_URL"], env["GPUAAS_TOKEN"]) as client:
            idle_mib = server.memory_info().rss / MIB
            there_and_back(client.storage, server, WARM_UP_MIB * MIB)
            before_mib = server.memory_info().rss / MIB
            watches = there_and_back(client.storage, server, SIZE_MIB * MIB)
    print(f"Server memory: {idle_mib:.0f} MiB idle, and {before_mib:.0f} MiB after a {WARM_UP_MIB} MiB file")
    for name, watch in watches.items():
        peaks = ", ".join(f"{peak:.0f}" for peak in watch.peaks_mib)
        print(
            f"{name} of {SIZE_MIB} MiB: at most {peaks} MiB in its quarters; {watch.mib_per_second:.0f} MiB/s"
        )
    growth_mib = max(max(watch.peaks_mib) for watch in watches.values()) - before_mib
    require(growth_mib <= MOST_GROWTH_MIB, f"memory grew by {growth_mib:.0f} MiB, over {MOST_GROWTH_MIB}.")


if __name__ == "__main__":
    main()
