"""Roles, invitations, service accounts, single sign-on, and hardware that is kept for chosen orgs."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
