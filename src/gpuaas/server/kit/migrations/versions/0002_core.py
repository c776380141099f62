"""Tenants, money, the fleet, claims and allocations."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
