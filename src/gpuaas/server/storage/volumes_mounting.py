"""Volumes as allocations use them. The caller holds the queue's lock, so one allocation at a time picks a node."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.kit.ids import id_or_none
from gpuaas.server.storage import volumes
from gpuaas.server.storage.volumes_files import MEASURE_EVERY
from gpuaas.wire.requests import VolumeRequest
from gpuaas.wire.workloads import VolumeMount, VolumePlace


class Use(TypedDict):
    """As an allocation's row stores it."""

    id: str
    name: str
    path: str
    read_only: bool


@dataclass(frozen=True)
class Located:
    mounts: list[VolumeMount]
    node_id: str | None
    node_labels: dict[str, str]
    """Only the node with this id, if any, and with these labels, can mount them all."""


async def reserve(tx: Transaction, project_id: str, asked: Sequence[VolumeRequest]) -> list[Use]:
    """Once the allocation is stored with these, the volumes cannot be deleted until it ends."""
    found = await find(tx, project_id, [each.volume for each in asked], "FOR KEY SHARE")
    return [
        {**use, "path": each.path, "read_only": each.read_only}
        for use, each in zip(found, asked, strict=True)
    ]


async def find(db: Reader, project_id: str, references: Sequence[str], locking: str = "") -> list[Use]:
    uses = []
    for reference in references:
        row = await db.row(
            f"""SELECT id, name FROM volumes WHERE project_id = $1 AND status <> 'deleted'
                AND (id = $2 OR lower(name) = lower($3)) {locking}""",
            *(project_id, id_or_none(reference), reference),
        )
        if not row:
            raise volumes.unknown(reference)
        uses.append(Use(id=row["id"], name=row["name"], path="", read_only=False))
    return uses


async def locate(db: Reader, uses: Sequence[Use]) -> Located:
    rows = await db.rows(
        """SELECT v.id, v.status, v.node_id, v.made, f.path, f.node_labels
           FROM volumes v LEFT JOIN file_systems f ON f.id = v.file_system_id WHERE v.id = ANY($1)""",
        _ids(uses),
    )
    found = {row["id"]: row for row in rows}
    mounts = []
    for use in uses:
        if (row := found[use["id"]])["status"] == "lost":
            raise volumes.lost(use["name"])
        place = VolumePlace(id=use["id"], file_system=row["path"])
        mounts.append(
            VolumeMount(
                place=place,
                name=use["name"],
                path=use["path"],
                read_only=use["read_only"],
                new=not row["made"],
            )
        )
    node_ids = {row["node_id"] for row in rows} - {None}
    labels = {label for row in rows for label in (row["node_labels"] or {}).items()}
    if len(node_ids) > 1 or len(dict(labels)) < len(labels):
        names = ", ".join(use["name"] for use in uses)
        raise Conflict("volumes_apart", f"No one node has all of the volumes {names}. Mount fewer of them.")
    return Located(mounts, next(iter(node_ids), None), dict(labels))


def placed(tx: Transaction, uses: Sequence[Use], node_id: str) -> None:
    """A volume without a place stays on this node from now on."""
    tx.write(
        """UPDATE volumes SET due_at = coalesce(due_at, $3),
               node_id = CASE WHEN file_system_id IS NULL THEN coalesce(node_id, $2) END
           WHERE id = ANY($1)""",
        *(_ids(uses), node_id, tx.now() + MEASURE_EVERY),
    )


def started(tx: Transaction, uses: Sequence[Use]) -> None:
    tx.write("UPDATE volumes SET made = true WHERE id = ANY($1) AND NOT made", _ids(uses))


def left(tx: Transaction, uses: Sequence[Use]) -> None:
    """What they hold now is what they will hold until they are mounted again."""
    tx.write(
        "UPDATE volumes SET due_at = $2 WHERE id = ANY($1) AND status = 'available'", _ids(uses), tx.now()
    )


def _ids(uses: Sequence[Use]) -> list[str]:
    return [use["id"] for use in uses]
