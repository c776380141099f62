"""Copies of slices' root disks. Each lies on the node where it was taken."""

from dataclasses import fields

from gpuaas.server.fleet import node_tasks
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import id_or_none, new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.protocol import TaskDone
from gpuaas.wire.resources import Page
from gpuaas.wire.slices import Snapshot
from gpuaas.wire.tasks import DeleteSnapshot

_SNAPSHOTS = """SELECT *, principal_id AS created_by, (SELECT name FROM nodes WHERE id = node_id) AS node_name
                FROM snapshots WHERE project_id = $1"""


def present(row: Row) -> Snapshot:
    return Snapshot(**{field.name: row[field.name] for field in fields(Snapshot)})


async def find(db: Reader, project_id: str, reference: str) -> Row:
    row = await db.row(
        f"{_SNAPSHOTS} AND (id = $2 OR name = $3)", project_id, id_or_none(reference), reference
    )
    if not row:
        raise NotFound("snapshot", reference, "`gpuaas slices snapshots` shows those of the current project.")
    return row


async def ready(db: Reader, project_id: str, reference: str) -> Row:
    if (row := await find(db, project_id, reference))["status"] != "ready":
        raise Conflict(
            "snapshot_not_ready", f"The snapshot {row['name']} is {row['status']}. Choose a ready one."
        )
    return row


async def list_snapshots(db: Reader, paging: PageRequest, project_id: str) -> Page[Snapshot]:
    rows = await db.rows(
        f"{_SNAPSHOTS} AND id < $2 ORDER BY id DESC LIMIT $3", project_id, paging.before_id, paging.limit
    )
    return paging.page(rows, present)


async def begin(
    tx: Transaction, allocation_id: str, principal_id: str, name: str | None, most: int | None
) -> str:
    """Only the record. The caller orders the copy."""
    snapshot_id, project_id = (
        new_id(),
        await tx.value("SELECT project_id FROM allocations WHERE id = $1", allocation_id),
    )
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('snapshots'), hashtext($1))", project_id)
    if (
        most is not None
        and await tx.value("SELECT count(*) FROM snapshots WHERE project_id = $1", project_id) >= most
    ):
        message = f"A project keeps at most {most} snapshots (slice.max_snapshots_per_project). Delete one."
        raise Conflict("quota_exceeded", message, limit=most)
    if not await tx.value(
        """INSERT INTO snapshots (id, project_id, principal_id, name, allocation_id, node_id, vm_image, uefi, status,
                                  created_at)
           SELECT $1, project_id, $2, coalesce($3, left(name, 54) || $4), id, node_id, machine ->> 'vm_image',
               (machine -> 'uefi')::boolean, 'creating', $5
           FROM allocations WHERE id = $6 ON CONFLICT DO NOTHING RETURNING true""",
        *(snapshot_id, principal_id, name, f"-{snapshot_id[-8:]}", tx.now(), allocation_id),
    ):
        raise Conflict(
            "snapshot_already_exists", f"There is a snapshot '{name}'. Delete it, or choose another name."
        )
    return snapshot_id


async def taken(tx: Transaction, node_id: str, snapshot_id: str, answer: TaskDone) -> bool:
    """Whether it is ready now."""
    row = await tx.row(
        """UPDATE snapshots s SET status = $3, size_bytes = $4, reason = $5
           WHERE id = $1 AND node_id = $2 AND status = 'creating'
           RETURNING name, project_id, (SELECT org_id FROM projects WHERE id = s.project_id)""",
        *(snapshot_id, node_id, "failed" if answer.error else "ready", answer.size_bytes, answer.error),
    )
    if row:
        events.emit(tx, "snapshots.failed" if answer.error else "snapshots.ready", snapshot_id, **row)
    return bool(row) and not answer.error


async def delete(tx: Transaction, snapshot_id: str) -> None:
    """Slices that were cloned from it keep their disks. The node is told until it has obeyed."""
    if node_id := await tx.value("DELETE FROM snapshots WHERE id = $1 RETURNING node_id", snapshot_id):
        node_tasks.send(tx, node_id, DeleteSnapshot(subject_id=snapshot_id))


async def give_up_node(tx: Transaction, node_id: str, *, force: bool) -> None:
    lost = await tx.rows(
        """UPDATE snapshots SET status = 'failed', reason = 'Its node was removed.'
           WHERE node_id = $1 AND status <> 'failed' RETURNING id""",
        node_id,
    )
    if lost and not force:
        raise Conflict(
            "node_in_use", f"The node holds {len(lost)} of tenants' snapshots. Remove it with force."
        )
