import asyncio

import asyncpg
import pytest

from gpuaas.server import app
from gpuaas.server.kit import migrations, sealing
from gpuaas.server.kit.settings import Settings, load_settings
from gpuaas.wire.problem import Problem


async def start(url, **settings):
    async with app.connected(
        Settings(**{"database_url": url, "secret_key": sealing.generate_key(), **settings})
    ):
        pass


async def test_replicas_can_migrate_at_once_and_a_server_waits_for_that(databases):
    url = await databases.new("template0")
    with pytest.raises(Problem, match="gpuaas db migrate"):
        await start(url)
    assert sorted(await asyncio.gather(migrations.migrate(url), migrations.migrate(url))) == [False, True]
    await start(url)


async def test_a_schema_from_a_newer_release_is_refused(databases):
    url = await databases.new()
    connection = await asyncpg.connect(url)
    await connection.execute("UPDATE alembic_version SET version_num = '9999'")
    await connection.close()
    for attempt in (start, migrations.migrate):
        with pytest.raises(Problem, match="Upgrade gpuaas"):
            await attempt(url)


async def test_another_secret_key_or_currency_is_refused_and_a_rotated_key_is_not(databases):
    url, key = await databases.new(), sealing.generate_key()
    await start(url, secret_key=key)
    with pytest.raises(Problem, match="does not open"):
        await start(url)
    with pytest.raises(Problem, match="keeps its money in USD"):
        await start(url, secret_key=key, currency="EUR")
    await start(url, secret_key=f"{sealing.generate_key().replace('k1', 'k2', 1)},{key}")


def test_variables_override_the_file_and_the_clients_variables_are_let_be(tmp_path):
    file = tmp_path / "gpuaas.toml"
    file.write_bytes(b'\xef\xbb\xbfport = 1\r\nhost = "::"\r\nlog_level = "DEBUG"\r\ncurrency = "eur"')
    settings = load_settings({"GPUAAS_PORT": "2", "GPUAAS_TOKEN": "x", "PATH": "/bin"}, file)
    assert (settings.port, settings.host, settings.log_level, settings.currency) == (2, "::", "debug", "EUR")


@pytest.mark.parametrize(
    ("environ", "text", "said"),
    [
        ({"GPUAAS_DATABSE_URL": "x"}, "", "GPUAAS_DATABSE_URL. Did you mean database_url?"),
        ({}, "prot = 1", "`prot` in"),
        ({}, "port = 70000", "port: "),
        ({}, "port: 1", "is not TOML"),
    ],
)
def test_a_wrong_setting_stops_start_up_and_is_named(tmp_path, environ, text, said):
    (tmp_path / "gpuaas.toml").write_text(text)
    with pytest.raises(Problem) as problem:
        load_settings(environ, tmp_path / "gpuaas.toml")
    assert said in str(problem.value)


@pytest.mark.parametrize("password", ["Ab3/hidden", "123/hidden", "Ab3?hidden", "Ab3#hidden", "Ab3 hidden"])
async def test_no_part_of_a_database_password_is_shown(tmp_path, password):
    with pytest.raises(Problem) as problem:
        await migrations.migrate(f"postgresql://me:{password}@/db?host={tmp_path}")
    assert not any(part in str(problem.value) for part in ("Ab3", "hidden"))
