"""What nodes report of their networks and clocks."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
