"""Slices, whole machines, the health of GPUs, and updates of agents."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
