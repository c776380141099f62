"""Terminals, recordings and shared ports."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
