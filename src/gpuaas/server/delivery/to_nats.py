"""Publishes to JetStream. An event's id is its message id, so JetStream drops what is published again."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import MaxPayloadError
from nats.js import JetStreamContext
from nats.js.errors import NotFoundError

from gpuaas.server.delivery import subjects
from gpuaas.server.delivery.queue import Delivery, Failure, Fault, Outcomes
from gpuaas.wire.logs import redact

_TIMEOUT_SECONDS = 5
_DAY_SECONDS = 86400
_FAULTS = (NatsError, OSError)


class Publisher:
    """Holds one connection. The queue does the retrying, so the client is told to do none."""

    def __init__(self, urls: str) -> None:
        self._urls = [url.strip() for url in urls.split(",")]
        self._client = Client()
        self._connect_error: Exception | None = None

    async def send(self, batch: Sequence[Delivery]) -> Outcomes:
        outcomes: Outcomes
        try:
            if not self._client.is_connected:
                await self._connect()
            stream = self._client.jetstream(timeout=_TIMEOUT_SECONDS)
            outcomes = await asyncio.gather(*(_publish(stream, delivery) for delivery in batch))
        except _FAULTS as error:
            outcomes = [_down(self._connect_error or error)]
        if any(failure and failure.fault is Fault.DOWN for failure in outcomes):
            await self.close()
        return outcomes

    async def _connect(self) -> None:
        async def remember(error: Exception) -> None:
            self._connect_error = error

        self._client = Client()
        await self._client.connect(
            self._urls,
            name="gpuaas",
            error_cb=remember,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            connect_timeout=_TIMEOUT_SECONDS,
        )
        self._connect_error = None
        manager = self._client.jsm(timeout=_TIMEOUT_SECONDS)
        for name, subject in subjects.STREAMS.items():
            try:
                await manager.stream_info(name)
            except NotFoundError:
                await manager.add_stream(
                    name=name, subjects=[subject], max_age=30 * _DAY_SECONDS, duplicate_window=_DAY_SECONDS
                )

    async def close(self) -> None:
        client, self._client = self._client, Client()
        if client.is_connected:
            with suppress(*_FAULTS):
                await asyncio.wait_for(client.close(), _TIMEOUT_SECONDS)


async def _publish(stream: JetStreamContext, delivery: Delivery) -> Failure | None:
    headers = {"Nats-Msg-Id": delivery.message_id, "Content-Type": "application/cloudevents+json"}
    try:
        await stream.publish(subjects.of(delivery.type), delivery.body, headers=headers)
    except MaxPayloadError:
        return Failure(Fault.REFUSED, "The event is over the server's max_payload.")
    except _FAULTS as error:
        return _down(error)
    return None


def _down(error: Exception) -> Failure:
    return Failure(Fault.DOWN, redact(str(error) or type(error).__name__)[:300])
