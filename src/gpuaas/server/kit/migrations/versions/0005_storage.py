"""Project storage and SSH keys."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
