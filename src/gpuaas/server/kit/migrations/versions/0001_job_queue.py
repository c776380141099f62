"""PgQueuer's tables, as the installed version declares them."""

from pgqueuer.adapters.persistence.qb import QueryBuilderEnvironment

from gpuaas.server.kit.migrations import run_sql

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_sql(QueryBuilderEnvironment().build_install_query())
