"""Metrics of allocations, and the indexes for a timeline of claims."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
