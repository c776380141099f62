"""Runs the node's own programs."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress

HELPER_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class CommandFailed(OSError):
    def __init__(self, program: str, said: str) -> None:
        self.said, self.cause = said, " ".join(said.split())[-400:].rstrip(".") or "it gave no reason"
        super().__init__(f"{program}: {self.cause}")


async def call(
    *words: str, seconds: float = 120, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> str:
    """What it printed. Raises OSError. One that the kernel holds past its time is left behind."""
    # A file, since uvloop fails on a pipe to a program that has ended already.
    with os.fdopen(os.memfd_create("stdin"), "w+b") as file:
        file.write(stdin)
        file.seek(0)
        process = await asyncio.create_subprocess_exec(
            *words,
            env={"PATH": HELPER_PATH, "LC_ALL": "C", **(env or {})},
            stdin=file.fileno(),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
    try:
        printed, errors = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise OSError(f"`{' '.join(words[:2])}` does not finish in {seconds:g} s") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
    if process.returncode:
        raise CommandFailed(words[0], (errors or printed).decode(errors="replace"))
    return printed.decode(errors="replace").strip()
