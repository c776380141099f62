"""Removing what a cell has on disk and in the cgroup tree."""

import contextlib
import errno
import os
from collections.abc import Collection
from pathlib import Path

from gpuaas.agent.drivers.sandbox.processes import run
from gpuaas.agent.drivers.sandbox.toolchain import installed


async def empty(folder: Path, *, keep: Collection[str] = ()) -> None:
    """Raises OSError if anything else is left. No process of the workload may be running."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except FileNotFoundError:
        return
    trees = [
        f"{folder}/{name}" for name in names if name not in keep and not _remove_leaf(f"{folder}/{name}")
    ]
    if trees:
        await _remove_trees(trees)


async def tree(folder: Path) -> None:
    """With all that is in it, which may take long. Raises OSError if anything is left."""
    await _remove_trees([str(folder)])


async def _remove_trees(trees: list[str]) -> None:
    # Unlike shutil.rmtree, these handle any depth. Neither follows a symlink.
    rm = (installed("rm") or "/bin/rm", "-rf", "--", *trees)
    if await run(*rm):
        await run(installed("chmod") or "/bin/chmod", "-R", "u+rwx", "--", *trees)
    complaint = await run(*rm) if any(map(os.path.lexists, trees)) else ""
    if any(map(os.path.lexists, trees)):
        raise OSError(complaint[-300:] or f"Could not remove {trees[0]}")


def _remove_leaf(path: str) -> bool:
    """False for a folder that has something in it."""
    try:
        with contextlib.suppress(FileNotFoundError):
            try:
                os.unlink(path)  # noqa: PTH108
            except IsADirectoryError:
                os.rmdir(path)  # noqa: PTH106
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
