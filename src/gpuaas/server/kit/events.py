"""The outbox: an event commits with the change that it describes, or not at all."""

import re
from typing import Any

from gpuaas.server.kit.correlation import correlation_id
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.resources import Event, Page


def emit(
    tx: Transaction,
    event_type: str,
    subject: str,
    *,
    org_id: str | None = None,
    project_id: str | None = None,
    **data: Any,
) -> None:
    tx.append(
        """INSERT INTO events (id, type, subject, org_id, project_id, correlation_id, created_at, data)
           VALUES ($1, $2, $3, $4, $5, $6, $7, $8)""",
        *(new_id(), event_type, subject, org_id, project_id, correlation_id(), tx.now(), data),
    )


async def read(db: Reader, paging: PageRequest) -> Page[Event]:
    """Oldest first. Sequence order is not commit order, so events wait until no older transaction is open."""
    position = paging.after("0.0", re.compile(r"\d{1,18}\.\d{1,18}").fullmatch)
    transaction_id, sequence = map(int, position.split("."))
    rows = await db.rows(
        """SELECT *, transaction_id || '.' || sequence AS position FROM events
           WHERE (transaction_id, sequence) > ($1::xid8, $2::bigint)
             AND transaction_id < pg_snapshot_xmin(pg_current_snapshot())
           ORDER BY transaction_id, sequence LIMIT $3""",
        transaction_id,
        sequence,
        paging.limit,
    )
    return paging.page(rows, _present, key="position")


def _present(row: Row) -> Event:
    return Event(
        specversion="1.0",
        id=row["id"],
        source="/gpuaas",
        type=row["type"],
        subject=row["subject"],
        time=row["created_at"],
        correlationid=row["correlation_id"],
        data={"org_id": row["org_id"], "project_id": row["project_id"], **row["data"]},
    )
