import os
from pathlib import Path
from typing import Annotated

import typer

from gpuaas.wire.problem import Problem

app = typer.Typer()

Config = Annotated[
    Path | None,
    typer.Option(
        envvar="GPUAAS_CONFIG", metavar="FILE", help="Settings in TOML. GPUAAS_* variables override it."
    ),
]


@app.command()
def server(
    role: Annotated[str, typer.Option(help="Separated by commas.")] = "api,gateway,worker",
    config: Config = None,
) -> None:
    """Run the control plane on your own PostgreSQL."""
    from gpuaas.server.app import ROLES, serve
    from gpuaas.server.kit.settings import load_settings
    from gpuaas.wire import logs
    from gpuaas.wire.lifetimes import run_until_signalled

    roles = {word.strip().lower() for word in role.split(",")}
    if unknown := sorted(roles - set(ROLES)):
        raise Problem(f"There is no role '{unknown[0]}'. Choose from {', '.join(ROLES)}.")
    settings = load_settings(os.environ, config)
    logs.configure(settings.log_level)
    run_until_signalled(serve(settings, roles))
