"""OCI images, logins for registries, and the readiness of workloads."""

from pathlib import Path

from gpuaas.server.kit.migrations import run_sql

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    run_sql(Path(__file__).with_suffix(".sql").read_text())
