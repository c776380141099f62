"""Who did what. The database refuses to change or delete an entry; whole months can be dropped."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import Depends

from gpuaas.server.kit.correlation import correlation_id
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.logs import redact
from gpuaas.wire.requests import Id, Moment
from gpuaas.wire.resources import AuditEntry, Page

Outcome = Literal["done", "refused"]


def record(
    tx: Transaction,
    action: str,
    target_id: str | None,
    project_id: str | None = None,
    details: dict[str, Any] | None = None,
    *,
    address: str | None = None,
    outcome: Outcome = "done",
) -> None:
    tx.append(
        """INSERT INTO audit_log
               (id, created_at, actor_id, action, target_id, project_id, correlation_id, details, address, outcome)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)""",
        *(new_id(), tx.now(), tx.actor_id, action, target_id, project_id, correlation_id()),
        *(redact(details or {}), address, outcome),
    )


@dataclass(frozen=True)
class Filter:
    conditions: dict[str, object]
    """Each is SQL that lacks only its last operand."""

    def within(self, project_id: str) -> "Filter":
        return Filter({**self.conditions, "a.project_id =": project_id})


async def _filter(
    action: str | None = None,
    actor_id: Id | None = None,
    target_id: str | None = None,
    project_id: Id | None = None,
    outcome: Outcome | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
) -> Filter:
    by_area = action is not None and "." not in action
    conditions = {
        "split_part(action, '.', 1) =" if by_area else "action =": action,
        "actor_id =": actor_id,
        "target_id =": target_id,
        "project_id =": project_id,
        "outcome =": outcome,
        "created_at >=": since,
        "created_at <": until,
    }
    return Filter({sql: value for sql, value in conditions.items() if value is not None})


Filtering = Annotated[Filter, Depends(_filter)]


async def read(db: Reader, paging: PageRequest, chosen: Filter) -> Page[AuditEntry]:
    where = "".join(f" AND {sql} ${number}" for number, sql in enumerate(chosen.conditions, 3))
    rows = await db.rows(
        f"""SELECT *, (SELECT name FROM principal_names WHERE id = actor_id) AS actor_name FROM audit_log a
            WHERE id < $1 {where} ORDER BY id DESC LIMIT $2""",
        *(paging.before_id, paging.limit, *chosen.conditions.values()),
    )
    return paging.page(rows, lambda row: AuditEntry(**row))


async def add_partitions(db: Database) -> None:
    async with db.transaction() as tx:
        await tx.execute("SET LOCAL lock_timeout = '5s'")
        await tx.execute("SELECT add_audit_partitions($1)", tx.now())


async def drop_before(db: Database, cutoff: datetime) -> None:
    """Each month that ended by then. Dropping one is itself on record."""
    old = await db.rows(
        """SELECT inhrelid::regclass::text AS name FROM pg_inherits
           WHERE inhparent = 'audit_log'::regclass AND inhrelid::regclass::text < $1""",
        f"audit_log_{cutoff:%Y_%m}",
    )
    for (name,) in old:
        async with db.transaction() as tx:
            await tx.execute("SET LOCAL lock_timeout = '2s'")
            await tx.execute(f"DROP TABLE IF EXISTS {name}")
            record(tx, "audit.expire", name.removeprefix("audit_log_").replace("_", "-"))
