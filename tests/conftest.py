import asyncio
import itertools
import signal
from contextlib import AsyncExitStack

import asyncpg
import pytest

from gpuaas.embedded import postgres as private_postgres
from gpuaas.server.kit import migrations

# A run in the background ignores SIGINT, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
_numbers = itertools.count()


class Databases:
    def __init__(self, url):
        self._url = url

    def _url_of(self, name):
        return self._url.replace("@/gpuaas?", f"@/{name}?")

    async def new(self, template="gpuaas"):
        """Migrated, unless `template` is template0."""
        name = f"test_{next(_numbers)}"
        await self._execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return self._url_of(name)

    async def drop(self, url):
        await self._execute(f"DROP DATABASE {url.split('@/')[1].split('?')[0]} WITH (FORCE)")

    async def _execute(self, sql):
        connection = await asyncpg.connect(self._url_of("postgres"))
        await connection.execute(sql)
        await connection.close()


@pytest.fixture(scope="session")
def databases(tmp_path_factory):
    """One real PostgreSQL for the whole run, started as `gpuaas up` starts it."""
    stack = AsyncExitStack()

    async def start():
        server = await stack.enter_async_context(private_postgres.starting(tmp_path_factory.mktemp("pg")))
        await server.ready()
        await migrations.migrate(server.url)
        return server.url

    loop = asyncio.new_event_loop()
    try:
        yield Databases(loop.run_until_complete(start()))
    finally:
        loop.run_until_complete(stack.aclose())
        loop.close()
