import os

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import note
from gpuaas.cli.server import Config

app = typer.Typer(name="db", help="Look after the database of `gpuaas server`.", no_args_is_help=True)


@app.command()
def migrate(config: Config = None) -> None:
    """Bring the schema up to date. It is safe to repeat."""
    import asyncio

    from gpuaas.server.kit import migrations
    from gpuaas.server.kit.settings import load_settings

    changed = asyncio.run(migrations.migrate(load_settings(os.environ, config).required_database_url()))
    note(f"The schema is {'now' if changed else 'already'} at revision {migrations.REVISIONS[-1]}.")


@app.command()
def create_admin(username: str, config: Config = None) -> None:
    """Make an admin without signing in. The password is asked for, or read from standard input."""
    import asyncio

    from gpuaas.server.app import create_admin
    from gpuaas.server.kit.settings import load_settings

    settings = load_settings(os.environ, config)
    asyncio.run(create_admin(settings, username, arguments.password(twice=True)))
    note(f"Made {username}. Sign in with `gpuaas auth login --url URL --username {username}`.")


@app.command()
def rotate_key(config: Config = None) -> None:
    """Seal every secret under the first key of GPUAAS_SECRET_KEY, so that the others can be thrown away."""
    import asyncio

    from gpuaas.server.app import connected
    from gpuaas.server.kit.resealing import reseal
    from gpuaas.server.kit.settings import load_settings

    async def rotate() -> None:
        async with connected(load_settings(os.environ, config)) as db:
            moved = sum((await reseal(db)).values())
            note(f"Moved {moved} secrets. All are now sealed under '{db.process.keyring.name}'.")

    asyncio.run(rotate())
