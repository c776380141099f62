"""Orders to re-cut GPUs. They run between two looks at the hardware, so no report shows a half-cut card."""

from collections.abc import Awaitable, Callable, Sequence

import structlog

from gpuaas.agent.discovery.tool import ToolFailed
from gpuaas.wire.protocol import RecutAnswer
from gpuaas.wire.tasks import Recut

log = structlog.get_logger()
Cut = Callable[[str, Sequence[str]], Awaitable[None]]
"""Takes a GPU's id and the MIG profiles that it is to have, or none. Raises ToolFailed."""


async def cannot_cut(_gpu_id: str, _profiles: Sequence[str]) -> None:
    raise ToolFailed("This node's GPUs cannot be cut into MIG instances.")


class Recuts:
    def __init__(self, cut: Cut) -> None:
        self._cut = cut
        self._waiting: dict[str, Recut] = {}
        self._answers: dict[str, RecutAnswer] = {}

    def order(self, task: Recut) -> None:
        self._waiting[task.gpu_id] = task

    async def carry_out(self) -> dict[str, RecutAnswer]:
        """The answer to each GPU's last order."""
        while self._waiting:
            gpu_id, task = self._waiting.popitem()
            # An order that comes again may find its instances already sold.
            if gpu_id in self._answers and self._answers[gpu_id].id == task.id:
                continue
            error = None
            try:
                await self._cut(gpu_id, task.profiles)
            except ToolFailed as failure:
                error = str(failure)
            log.info("re-cut ended", gpu_id=gpu_id, profiles=task.profiles, error=error)
            self._answers[gpu_id] = RecutAnswer(id=task.id, error=error)
        return dict(self._answers)
