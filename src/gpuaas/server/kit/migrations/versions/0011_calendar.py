"""Bookings, the fair queue, preemption, groups and time limits."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
