"""Wake-ups between replicas, over LISTEN and NOTIFY.

A signal carries only a topic. Whoever wakes rereads the database, so a spare one is harmless, and after a gap
in listening everyone is woken.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CHANNEL = "gpuaas"


class Signals:
    def __init__(self) -> None:
        self._watchers: defaultdict[str, set[asyncio.Event]] = defaultdict(set)
        self.closing = False

    def subscribe(self, topic: str) -> asyncio.Event:
        event = asyncio.Event()
        self._watchers[topic].add(event)
        return event

    @contextmanager
    def watch(self, topic: str) -> Iterator[asyncio.Event]:
        event = self.subscribe(topic)
        try:
            yield event
        finally:
            self._watchers[topic].discard(event)
            if not self._watchers[topic]:
                del self._watchers[topic]

    async def wait(self, event: asyncio.Event, deadline: float) -> bool:
        """Whether it is worth looking again: false at the loop-time `deadline`, and when the server stops."""
        if not self.closing:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await event.wait()
        woken = event.is_set() and not self.closing
        event.clear()
        return woken

    def wake(self, topic: str) -> None:
        for event in self._watchers.get(topic, ()):
            event.set()

    def wake_all(self) -> None:
        for topic in self._watchers:
            self.wake(topic)

    def close(self) -> None:
        """Let long polls answer now, so that they do not hold up a shutdown."""
        self.closing = True
        self.wake_all()
