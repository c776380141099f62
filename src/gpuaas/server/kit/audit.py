"""Who did what. The database refuses to change or delete an entry; whole months can be dropped."""

from typing import Any

from gpuaas.server.kit.correlation import correlation_id
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.logs import redact
from gpuaas.wire.resources import AuditEntry, Page


def record(
    tx: Transaction,
    action: str,
    target_id: str | None,
    project_id: str | None = None,
    details: dict[str, Any] | None = None,
) -> None:
    tx.append(
        """INSERT INTO audit_log (id, created_at, actor_id, action, target_id, project_id, correlation_id, details)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8)""",
        *(new_id(), tx.now(), tx.actor_id, action, target_id, project_id, correlation_id()),
        redact(details or {}),
    )


async def read(
    db: Reader, paging: PageRequest, action: str | None, target_id: str | None
) -> Page[AuditEntry]:
    rows = await db.rows(
        """SELECT * FROM audit_log
           WHERE id < $1 AND ($2::text IS NULL OR action = $2) AND ($3::text IS NULL OR target_id = $3)
           ORDER BY id DESC LIMIT $4""",
        *(paging.before_id, action, target_id, paging.limit),
    )
    return paging.page(rows, lambda row: AuditEntry(**row))


async def add_partitions(db: Database) -> None:
    async with db.transaction() as tx:
        await tx.execute("SET LOCAL lock_timeout = '5s'")
        await tx.execute("SELECT add_audit_partitions($1)", tx.now())
