"""Cells kept ready, so that a start waits for no namespace, helper or cgroup move."""

import asyncio
import contextlib
from collections import deque

from gpuaas.agent.drivers.sandbox.cell import Cell, discard, prepare
from gpuaas.agent.drivers.sandbox.host import Host
from gpuaas.agent.drivers.sandbox.network import Networks


class Pool:
    def __init__(self, host: Host, networks: Networks, size: int) -> None:
        self._host = host
        self._networks = networks
        self._cells: deque[asyncio.Task[Cell]] = deque()
        self._size = size

    def refill(self) -> None:
        while len(self._cells) < self._size:
            self._cells.append(asyncio.create_task(prepare(self._host, self._networks)))

    async def take(self) -> Cell:
        while self._cells:
            # A failure may be long past, so only that of a fresh attempt is reported.
            with contextlib.suppress(OSError):
                cell = await self._cells.popleft()
                if cell.usable():
                    return cell
                await discard(cell, self._networks)
        return await prepare(self._host, self._networks)

    async def close(self) -> None:
        self._size = 0
        waiting, self._cells = self._cells, deque()
        cells = await asyncio.gather(*waiting, return_exceptions=True)
        await asyncio.gather(*(discard(cell, self._networks) for cell in cells if isinstance(cell, Cell)))
