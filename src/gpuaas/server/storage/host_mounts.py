"""Folders of the site, such as datasets and software modules, that chosen projects' workloads see read-only."""

from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.server.policy import values
from gpuaas.server.storage import exposure
from gpuaas.wire import mounts, workloads
from gpuaas.wire.resources import Page
from gpuaas.wire.volume_requests import HostMountSettings
from gpuaas.wire.volumes import HostMountDetail

_COLUMNS = "id, name, source, path, project_ids, node_labels"


async def publish(tx: Transaction, name: str, settings: HostMountSettings) -> HostMountDetail:
    """Two may have one path, if no node can have the labels of both."""
    await exposure.require_no_volumes(tx, "source", settings.source)
    for project_id in settings.project_ids:
        await values.org_of(tx, project_id)
    for other in await tx.rows(
        "SELECT * FROM host_mounts WHERE project_ids && $1 AND lower(name) <> lower($2)",
        settings.project_ids,
        name,
    ):
        together = all(
            other["node_labels"].get(key, value) == value for key, value in settings.node_labels.items()
        )
        if together and mounts.overlap(settings.path, other["path"]):
            raise Conflict(
                "host_mount_already_exists",
                f"One of these projects has {other['name']} at {other['path']}. Choose a path apart from that.",
            )
    row = await tx.one(
        f"""INSERT INTO host_mounts ({_COLUMNS}, created_at) VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (lower(name)) DO UPDATE SET source = $3, path = $4, project_ids = $5, node_labels = $6
            RETURNING {_COLUMNS}""",
        *(
            new_id(),
            name,
            settings.source,
            settings.path,
            settings.project_ids,
            settings.node_labels,
            tx.now(),
        ),
    )
    return HostMountDetail(**row)


async def withdraw(tx: Transaction, name: str) -> None:
    if not await tx.value("DELETE FROM host_mounts WHERE lower(name) = lower($1) RETURNING true", name):
        raise NotFound("host_mount", name, "`gpuaas admin host-mounts list` shows them.")


async def list_all(db: Reader, paging: PageRequest, project_id: str | None) -> Page[HostMountDetail]:
    rows = await db.rows(
        f"""SELECT {_COLUMNS} FROM host_mounts WHERE ($1::uuid IS NULL OR $1 = ANY(project_ids)) AND id > $2
            ORDER BY id LIMIT $3""",
        *(project_id, paging.after_id, paging.limit),
    )
    return paging.page(rows, lambda row: HostMountDetail(**row))


async def on_node(db: Reader, project_id: str, node_id: str) -> list[workloads.HostMount]:
    rows = await db.rows(
        """SELECT source, path FROM host_mounts
           WHERE $1 = ANY(project_ids) AND node_labels <@ (SELECT labels FROM nodes WHERE id = $2)""",
        *(project_id, node_id),
    )
    return [workloads.HostMount(**row) for row in rows]


async def paths(db: Reader, project_id: str) -> list[str]:
    return [
        path
        for (path,) in await db.rows("SELECT path FROM host_mounts WHERE $1 = ANY(project_ids)", project_id)
    ]
