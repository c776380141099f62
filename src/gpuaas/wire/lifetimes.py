"""How the long-running parts of a process end."""

import asyncio
import resource
import signal
from collections.abc import Coroutine
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


async def first_to_end(*parts: Coroutine[Any, Any, object]) -> None:
    """Run the parts until one returns or raises, and cancel the others."""
    tasks = [asyncio.create_task(part) for part in parts]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def reuse_buffers() -> None:
    """Left alone, glibc gives each large buffer back to the kernel, and a stream pays to fault in the next."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 4 * 1024 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 8 * 1024 * 1024)


def run_until_signalled(main: Coroutine[Any, Any, object]) -> None:
    """SIGINT, SIGTERM and SIGHUP cancel `main`, once, and it is given the time to tidy up."""
    import uvloop

    async def run() -> None:
        signalled = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, a hang-up stays ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        await first_to_end(main, signalled.wait())

    # Each node and each stream holds a connection, and each workload a few files.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    reuse_buffers()
    uvloop.run(run())
