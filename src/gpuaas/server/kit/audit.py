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
    org_id: str | None = None,
    address: str | None = None,
    outcome: Outcome = "done",
) -> None:
    """`org_id` is for what concerns an org as a whole."""
    tx.append(
        """INSERT INTO audit_log
               (id, created_at, actor_id, action, target_id, project_id, correlation_id, details, address, outcome,
                org_id)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)""",
        *(new_id(), tx.now(), tx.actor_id, action, target_id, project_id, correlation_id()),
        *(redact(details or {}), address, outcome, None if project_id else org_id),
    )


@dataclass(frozen=True)
class Filter:
    conditions: dict[str, object]
    """SQL, with `{0}` for the value."""

    def within(self, project_id: str, org_id: str | None) -> "Filter":
        own = "(project_id = ({0}::uuid[])[1] OR project_id IS NULL AND org_id = ({0}::uuid[])[2])"
        return Filter({**self.conditions, own: [project_id, org_id]})


async def _filter(
    action: str | None = None,
    actor: str | None = None,
    actor_id: Id | None = None,
    target_id: str | None = None,
    project_id: Id | None = None,
    outcome: Outcome | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
) -> Filter:
    by_area = action is not None and "." not in action
    conditions = {
        "split_part(action, '.', 1) = {0}" if by_area else "action = {0}": action,
        "actor_id IN (SELECT id FROM principal_names WHERE lower({0}) IN (lower(name), id::text))": actor,
        "actor_id = {0}": actor_id,
        "target_id = {0}": target_id,
        "project_id = {0}": project_id,
        "outcome = {0}": outcome,
        "created_at >= {0}": since,
        "created_at < {0}": until,
    }
    return Filter({sql: value for sql, value in conditions.items() if value is not None})


Filtering = Annotated[Filter, Depends(_filter)]


async def read(db: Reader, paging: PageRequest, chosen: Filter) -> Page[AuditEntry]:
    where = "".join(" AND " + sql.format(f"${number}") for number, sql in enumerate(chosen.conditions, 3))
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
