"""What was stored, and whether it is sound."""

import os

import typer

from gpuaas.cli.audit import add_audit_command
from gpuaas.cli.output import Format, Limit, Output, columns, show_all, show_history
from gpuaas.cli.server import Config
from gpuaas.cli.session import session
from gpuaas.wire.files import read_env_file
from gpuaas.wire.folders import default_data_dir
from gpuaas.wire.problem import Problem

app = typer.Typer()
add_audit_command(app, lambda client: client.admin.audit_logs)


@app.command()
def events(limit: Limit = None, output: Output = Format.TABLE) -> None:
    """What happened, oldest first."""
    with session() as client:
        show_history(client.admin.events(), output, columns("time", "type", "subject"), limit)


@app.command()
def check(config: Config = None, output: Output = Format.TABLE) -> None:
    """Check the stored data, through GPUAAS_DATABASE_URL. Exits with 0 when it is sound."""
    import asyncio

    from gpuaas.server.check import check
    from gpuaas.server.kit.settings import load_settings

    settings = load_settings(os.environ, config)
    local = not settings.database_url and read_env_file(default_data_dir() / "admin.env").get(
        "GPUAAS_DATABASE_URL"
    )
    findings = asyncio.run(check(local or settings.required_database_url()))
    show_all(findings, output, columns("check", "sound", "faults", "examples"))
    if not all(finding.sound for finding in findings):
        raise Problem("The stored data is not sound. Keep a copy of the database before you change anything.")
