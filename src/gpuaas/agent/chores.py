"""Tasks that take a while, and are answered with how they went. One that comes again meanwhile is not begun twice."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import structlog

from gpuaas.agent.releases import RESTART_CODE
from gpuaas.wire.problem import Problem
from gpuaas.wire.protocol import TaskDone
from gpuaas.wire.tasks import Chore

log = structlog.get_logger()
Doers = Mapping[type[Chore], Callable[[Any], Awaitable[int | None]]]
"""Each may give a size in bytes. It raises ChoreFailed, OSError, NotYet or Restart."""
_REMEMBERED = 256


class ChoreFailed(Exception):
    pass


class NotYet(Exception):
    """There is no answer, so the task comes again."""


class Restart(Problem):
    """The agent is to end, so that another version can take over, and answer."""

    exit_code = RESTART_CODE


class Chores:
    def __init__(
        self,
        do: Callable[[Chore], Awaitable[int | None]],
        send: Callable[[TaskDone], None],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._carry_out, self._send, self._tasks = do, send, tasks
        self._answers: dict[int, TaskDone | None] = {}
        self._latest: dict[str, asyncio.Task[None]] = {}

    def order(self, task_id: int, chore: Chore) -> None:
        if task_id not in self._answers:
            self._answers[task_id] = None
            before = self._latest.get(chore.subject_id)
            self._latest[chore.subject_id] = self._tasks.create_task(self._do(task_id, chore, before))
        elif answer := self._answers[task_id]:
            self._send(answer)

    async def _do(self, task_id: int, chore: Chore, before: asyncio.Task[None] | None) -> None:
        """Those of one subject are done in turn."""
        if before:
            await asyncio.wait([before])
        try:
            answer = TaskDone(task_id=task_id, size_bytes=await self._carry_out(chore))
        except NotYet:
            del self._answers[task_id]
            return
        except (ChoreFailed, OSError) as error:
            answer = TaskDone(task_id=task_id, error=(str(error) or repr(error))[:2000])
        finally:
            if self._latest.get(chore.subject_id) is asyncio.current_task():
                del self._latest[chore.subject_id]
        log.info("task ended", kind=type(chore).__name__, subject=chore.subject_id, error=answer.error)
        self._answers[task_id] = answer
        for old in [key for key, done in self._answers.items() if done][:-_REMEMBERED]:
            del self._answers[old]
        self._send(answer)
