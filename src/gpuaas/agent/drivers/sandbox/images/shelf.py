"""What a node keeps for its containers, in a folder of their own."""

import asyncio
from pathlib import Path

from gpuaas.agent.drivers.sandbox.images import kit
from gpuaas.agent.drivers.sandbox.images.engine import Engine
from gpuaas.agent.drivers.sandbox.images.pulls import Puller


class Images:
    def __init__(self, engine: Engine, folder: Path) -> None:
        self.puller = Puller(folder)
        self._engine = engine
        self._kit = folder / "kit"
        self._building = asyncio.Lock()
        self._built = False

    async def kit(self) -> Path:
        async with self._building:
            if not self._built:
                await kit.build(self._engine, self._kit)
                self._built = True
        return self._kit
