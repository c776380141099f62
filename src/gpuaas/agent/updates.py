"""Carries out the server's order to change the agent's version. Workloads run on, as in any restart."""

import asyncio
import email
import io
import re
import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

from gpuaas.agent import commands, releases
from gpuaas.agent.chores import ChoreFailed, Restart
from gpuaas.wire import build
from gpuaas.wire.tasks import UpdateAgent

_INSTALL_SECONDS = 600
_TRIAL_HEARTBEATS = 3
_WHO_ARE_YOU = "import gpuaas.agent.service, gpuaas.wire.build as build; print(build.version())"


class Updates:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._heartbeats, self._proven = 0, asyncio.Event()

    def heartbeat_answered(self) -> None:
        self._heartbeats += 1
        if self._heartbeats != _TRIAL_HEARTBEATS:
            return
        self._proven.set()
        if (state := releases.load(self._state_dir)).on_trial and state.current == build.version():
            state.on_trial = None
            with suppress(OSError):
                releases.save(self._state_dir, state)

    async def update(self, task: UpdateAgent) -> None:
        state = releases.load(self._state_dir)
        if task.version == build.version():
            await self._proven.wait()
            return
        if failure := state.failures.get(task.id):
            raise ChoreFailed(failure)
        if not re.fullmatch(r"\w[\w.+]*", task.version):
            raise ChoreFailed(f"{task.version!r} is not a version.")
        folder = releases.folder_of(self._state_dir, task.version)
        if task.version != state.installed and not folder.exists():
            if not task.wheel:
                raise ChoreFailed(f"The node no longer has {task.version}.")
            await _stage(task, folder)
        for other in releases.folder_of(self._state_dir).glob("*/"):
            if other.name not in (task.version, state.current):
                await asyncio.to_thread(shutil.rmtree, other)
        state.previous, state.current, state.on_trial = state.current, task.version, task.id
        state.crashes = 0
        releases.save(self._state_dir, state)
        raise Restart(f"Changing to {task.version}.")


async def _stage(task: UpdateAgent, folder: Path) -> None:
    draft = folder.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    env = releases.environment(draft)
    try:
        with zipfile.ZipFile(io.BytesIO(task.wheel)) as wheel:
            facts = email.message_from_bytes(wheel.read(f"gpuaas-{task.version}.dist-info/METADATA"))
            await asyncio.to_thread(wheel.extractall, draft)
    except (zipfile.BadZipFile, KeyError) as error:
        raise ChoreFailed(f"The package is damaged: {error}") from None
    if needed := sorted(set(facts.get_all("Requires-Dist", [])) - set(_installed_requirements())):
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--target", str(draft))
        await commands.call(
            *pip, "--", *facts.get_all("Requires-Dist", needed), seconds=_INSTALL_SECONDS, env=env
        )
    if (found := await commands.call(sys.executable, "-P", "-c", _WHO_ARE_YOU, env=env)) != task.version:
        raise ChoreFailed(f"The package calls itself {found}, and not {task.version}.")
    draft.rename(folder)


def _installed_requirements() -> list[str]:
    """Of the installed package, whose libraries an update shares. It is the last on the path."""
    from importlib import metadata

    return [*metadata.distributions(name="gpuaas")][-1].requires or []
