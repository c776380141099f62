"""Payments, grants, holds, budgets, statements and credit for faults."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
