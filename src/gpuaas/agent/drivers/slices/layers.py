"""Root disks. One is a folder of layers, each of which names the one below, and only the top one changes.

The rest are hard links, so a clone costs nothing, and deleting an image or a snapshot harms no slice.
"""

import json
import os
import shutil
from pathlib import Path

from gpuaas.agent import commands

MIB = 1024 * 1024


def of(folder: Path) -> list[Path]:
    """Lowest first."""
    return sorted(folder.glob("layer*"), key=lambda file: int(file.stem.removeprefix("layer")))


def format_of(layer: Path) -> str:
    return layer.suffix.removeprefix(".")


async def describe(file: Path, *options: str) -> dict[str, object]:
    facts: dict[str, object] = json.loads(
        await commands.call("qemu-img", "info", "--output=json", "--force-share", *options, str(file))
    )
    return facts


async def size_bytes(source: Path) -> int:
    top = of(source)[-1]
    return int(str((await describe(top, "-f", format_of(top)))["virtual-size"]))


async def stack(source: Path, folder: Path, size_mib: int) -> Path:
    """Gives the new top layer."""
    below = _link(source, folder)
    top = folder / f"layer{len(below)}.qcow2"
    backing = ("-b", below[-1].name, "-F", format_of(below[-1]))
    await commands.call("qemu-img", "create", "-q", "-f", "qcow2", *backing, str(top), f"{size_mib}M")
    return top


def freeze(source: Path, folder: Path) -> None:
    """`folder` gets all the layers of `source`, or does not come to be. Nothing may write to them again."""
    if folder.exists():
        return
    draft = folder.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    for layer in _link(source, draft):
        layer.chmod(0o444)
        with layer.open("rb") as file:
            os.fsync(file.fileno())
    draft.rename(folder)


def used_bytes(folder: Path) -> int:
    return sum(layer.stat().st_blocks * 512 for layer in of(folder))


def _link(source: Path, folder: Path) -> list[Path]:
    for layer in of(source):
        os.link(layer, folder / layer.name)
    return of(folder)
