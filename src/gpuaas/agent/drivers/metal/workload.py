"""A tenancy of the whole machine. It is followed as a sandbox is, but has no fence to take down."""

import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuaas.agent import commands
from gpuaas.agent.drivers.base import CleanupFailed
from gpuaas.agent.drivers.metal import account
from gpuaas.agent.drivers.sandbox import cell
from gpuaas.agent.drivers.sandbox.workload import Sandbox

MADE = "account.json"
_ALL_CAPABILITIES = 2**64 - 1


def made_for(folder: Path) -> account.Made | None:
    with suppress(FileNotFoundError):
        return msgspec.json.decode((folder / MADE).read_bytes(), type=account.Made)
    return None


class Tenancy(Sandbox):
    def _rights(self) -> dict[str, object]:
        """Those of any login, so that crontab and the like work."""
        return super()._rights() | {"seccomp": "", "capabilities": _ALL_CAPABILITIES, "memlock": True}

    async def _end_processes(self) -> None:
        if made := made_for(self._folder):
            await account.evict(made)
        await super()._end_processes()
        if made:
            if self._claim.keep_home and (home := await account.release_home(made)):
                await commands.call("mv", "-T", str(home), f"{self._folder}/home", seconds=3600)
            await account.remove(made)


class Unstarted:
    """What a start that failed has left."""

    def __init__(self, folder: Path) -> None:
        self.id, self._folder = folder.name, folder

    async def clean(self) -> None:
        made = made_for(self._folder)
        try:
            if made:
                await account.evict(made)
                await account.remove(made)
            await cell.demolish(self._folder, None)
        except OSError as error:
            raise CleanupFailed(f"Could not remove the account: {error}") from error

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
