"""A program that fills a GPU's memory with patterns, copies them about at full speed, and reads them back.

    memory_test.py nvidia|amd SECONDS

It calls only the driver's own library, so it needs no toolkit. It runs with `-I -S`, and sees one GPU.
"""

import ctypes
import itertools
import sys
import time
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

_LIBRARIES = {"nvidia": ("libcuda.so.1",), "amd": ("libamdhip64.so", "/opt/rocm/lib/libamdhip64.so")}
_NAMES = {
    "room": ("cuMemGetInfo_v2", "hipMemGetInfo"),
    "allocate": ("cuMemAlloc_v2", "hipMalloc"),
    "fill": ("cuMemsetD32_v2", "hipMemsetD32"),
    "copy": ("cuMemcpyDtoD_v2", "hipMemcpyDtoD"),
    "read": ("cuMemcpyDtoH_v2", "hipMemcpyDtoH"),
}
_PATTERNS = (0xAAAAAAAA, 0x55555555, 0xFFFFFFFF, 0)
_READ_BYTES = 1024 * 1024
_COPIES = 50


class _Card:
    def __init__(self, vendor: str, library: ctypes.CDLL) -> None:
        self._library, self._column = library, list(_LIBRARIES).index(vendor)
        if vendor == "nvidia":
            device, context = c_int(), c_void_p()
            self.call("cuInit", c_uint(0))
            self.call("cuDeviceGet", byref(device), c_int(0))
            self.call("cuDevicePrimaryCtxRetain", byref(context), device)
            self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        name = _NAMES[name][self._column] if name in _NAMES else name
        if code := getattr(self._library, name)(*arguments):
            sys.exit(f"{name} failed with error {code}")


def _test(card: _Card, seconds: float) -> None:
    free, total, start = c_size_t(), c_size_t(), c_uint64()
    card.call("room", byref(free), byref(total))
    half = free.value * 9 // 20 // _READ_BYTES * _READ_BYTES
    card.call("allocate", byref(start), c_size_t(2 * half))
    low, high = start, c_uint64(start.value + half)
    found, deadline = ctypes.create_string_buffer(_READ_BYTES), time.monotonic() + seconds
    for pattern in itertools.cycle(_PATTERNS):
        card.call("fill", low, c_uint(pattern), c_size_t(half // 4))
        # There and back, so a bit that fails in either half ends up in the one that is read.
        for _ in range(_COPIES):
            card.call("copy", high, low, c_size_t(half))
            card.call("copy", low, high, c_size_t(half))
        wanted = pattern.to_bytes(4, "little") * (_READ_BYTES // 4)
        for offset in range(0, half, _READ_BYTES):
            card.call("read", found, c_uint64(low.value + offset), c_size_t(_READ_BYTES))
            if found.raw != wanted:
                sys.exit(f"its memory lost the pattern {pattern:#010x} at {offset >> 20} MiB")
        if pattern == _PATTERNS[-1] and time.monotonic() >= deadline:
            return


def _main(vendor: str, seconds: str) -> None:
    for name in _LIBRARIES[vendor]:
        try:
            library = ctypes.CDLL(name)
        except OSError:
            continue
        return _test(_Card(vendor, library), float(seconds))
    sys.exit(f"{_LIBRARIES[vendor][0]} is not installed, so it cannot be tested")


if __name__ == "__main__":
    _main(*sys.argv[1:])
