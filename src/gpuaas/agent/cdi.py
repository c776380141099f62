"""NVIDIA's CDI file, through which podman finds a GPU's device files."""

from pathlib import Path

import structlog

from gpuaas.agent import commands

log = structlog.get_logger()
FOLDERS = ("/etc/cdi", "/var/run/cdi")
FILE_NAME = "nvidia.yaml"


def generating(folder: str) -> list[str]:
    return ["nvidia-ctk", "cdi", "generate", f"--output={folder}/{FILE_NAME}"]


async def refresh() -> None:
    """A card's device file may change when its driver takes it back."""
    for folder in (folder for folder in FOLDERS if Path(folder, FILE_NAME).exists()):
        try:
            await commands.call(*generating(folder))
        except OSError as error:
            log.warning("the CDI file could not be written again", error=str(error))
