"""A TCP proxy on loopback that drops silent connections, as load balancers do, and all of them when told."""

import asyncio
from contextlib import asynccontextmanager, suppress

from gpuaas.wire.lifetimes import first_to_end


class Relay:
    def __init__(self, port, idle_seconds):
        self._port, self._idle_seconds = port, idle_seconds
        self._writers = []
        self.dropped_for_silence = 0

    def drop_all(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def serve(self, near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writers += [near_writer, far_writer]

        async def copy(reader, writer):
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    silence.reschedule(asyncio.get_running_loop().time() + self._idle_seconds)
                    writer.write(data)
                    await writer.drain()

        try:
            async with asyncio.timeout(self._idle_seconds) as silence:
                await first_to_end(copy(near_reader, far_writer), copy(far_reader, near_writer))
        except TimeoutError:
            self.dropped_for_silence += 1
        finally:
            near_writer.close()
            far_writer.close()


@asynccontextmanager
async def relaying(port, idle_seconds=3600):
    relay = Relay(port, idle_seconds)
    async with await asyncio.start_server(relay.serve, "127.0.0.1", 0) as server:
        relay.port = server.sockets[0].getsockname()[1]
        relay.url = f"http://127.0.0.1:{relay.port}"
        try:
            yield relay
        finally:
            relay.drop_all()
