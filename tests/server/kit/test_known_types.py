import asyncpg

from gpuaas.server.kit.db import connect


async def test_postgresql_is_asked_about_its_own_types_once(databases, monkeypatch):
    url, asked, ask = await databases.new("template0"), [], asyncpg.Connection._introspect_types

    def counted(connection, oids, timeout):
        asked.append(oids)
        return ask(connection, oids, timeout)

    monkeypatch.setattr(asyncpg.Connection, "_introspect_types", counted)
    for _ in range(2):
        connection = await connect(url)
        assert await connection.fetchval("SELECT $1::circle[]", [((1, 2), 3)]) == [asyncpg.Circle((1, 2), 3)]
        await connection.close()
    assert len(asked) == 1


async def test_a_type_that_a_migration_can_change_is_asked_about_by_each_connection(databases):
    url = await databases.new("template0")
    for change, expected in (
        ("CREATE TYPE size AS (gpus int)", {"gpus": None}),
        ("ALTER TYPE size ADD ATTRIBUTE cpus int", {"gpus": None, "cpus": None}),
    ):
        connection = await connect(url)
        await connection.execute(change)
        assert dict(await connection.fetchval("SELECT json_populate_record(NULL::size, '{}')")) == expected
        await connection.close()
