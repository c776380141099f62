"""A project's secrets. A value is opened only to go, sealed again, into a node's order to start a workload."""

from collections.abc import Sequence

from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid, NotFound
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.resources import Page
from gpuaas.wire.volumes import Secret

_MOST_IN_A_PROJECT = 200
_MOST_BYTES_AT_ONCE = 1024 * 1024
"""With a request's own variables, this fits in a node's frame."""
_COLUMNS = "id, name, project_id, updated_at"


def _unknown(name: str) -> NotFound:
    return NotFound("secret", name, "`gpuaas secrets list` shows those of the current project.")


async def put(tx: Transaction, project_id: str, name: str, value: str) -> Secret:
    if name == "GPUAAS_GPU_IDS":
        raise Invalid("name: GPUAAS_GPU_IDS lists a workload's GPUs. Choose another.")
    await tx.execute(
        "SELECT pg_advisory_xact_lock(hashtext('gpuaas project secrets'), hashtext($1))", project_id
    )
    rows = await tx.rows("SELECT name, id FROM project_secrets WHERE project_id = $1", project_id)
    ids = {row["name"]: row["id"] for row in rows}
    if name not in ids and len(ids) >= _MOST_IN_A_PROJECT:
        raise Conflict(
            "quota_exceeded",
            f"A project may have {_MOST_IN_A_PROJECT} secrets. Delete one.",
            limit=_MOST_IN_A_PROJECT,
        )
    secret_id = ids.get(name) or new_id()
    row = await tx.one(
        f"""INSERT INTO project_secrets (id, project_id, name, sealed, updated_at) VALUES ($1, $2, $3, $4, $5)
            ON CONFLICT (id) DO UPDATE SET sealed = $4, updated_at = $5 RETURNING {_COLUMNS}""",
        *(secret_id, project_id, name, tx.process.keyring.seal(secret_id, value.encode()), tx.now()),
    )
    return Secret(**row)


async def delete(tx: Transaction, project_id: str, name: str) -> None:
    if not await tx.value(
        "DELETE FROM project_secrets WHERE project_id = $1 AND name = $2 RETURNING true", project_id, name
    ):
        raise _unknown(name)


async def list_secrets(db: Reader, paging: PageRequest, project_id: str) -> Page[Secret]:
    rows = await db.rows(
        f"SELECT {_COLUMNS} FROM project_secrets WHERE project_id = $1 AND name > $2 ORDER BY name LIMIT $3",
        *(project_id, paging.after(), paging.limit),
    )
    return paging.page(rows, lambda row: Secret(**row), key="name")


async def as_variables(db: Reader, project_id: str, names: Sequence[str]) -> dict[str, str]:
    rows = await db.rows(
        "SELECT * FROM project_secrets WHERE project_id = $1 AND name = ANY($2)", project_id, names
    )
    opened = {row["name"]: db.process.keyring.open(row["id"], row["sealed"]) for row in rows}
    if missing := [name for name in names if name not in opened]:
        raise _unknown(missing[0])
    if sum(map(len, opened.values())) > _MOST_BYTES_AT_ONCE:
        raise Invalid(
            f"secrets: together they are over the limit of {_MOST_BYTES_AT_ONCE} bytes. Pass fewer."
        )
    return {name: value.decode() for name, value in opened.items()}
