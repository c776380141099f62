"""Links that sign a browser in."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
