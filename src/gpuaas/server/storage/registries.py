"""A project's logins for image registries. One is opened only to go, sealed again, into an order that pulls."""

from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.images import Registry
from gpuaas.wire.resources import Page
from gpuaas.wire.workloads import RegistryLogin

_MOST_IN_A_PROJECT = 50
_COLUMNS = "id, host, username, project_id, updated_at"


async def put(tx: Transaction, project_id: str, host: str, username: str, password: str) -> Registry:
    await tx.execute(
        "SELECT pg_advisory_xact_lock(hashtext('gpuaas registry logins'), hashtext($1))", project_id
    )
    rows = await tx.rows("SELECT host, id FROM registry_logins WHERE project_id = $1", project_id)
    ids = {row["host"]: row["id"] for row in rows}
    if host not in ids and len(ids) >= _MOST_IN_A_PROJECT:
        message = f"A project may have logins for {_MOST_IN_A_PROJECT} registries. Delete one."
        raise Conflict("quota_exceeded", message, limit=_MOST_IN_A_PROJECT)
    login_id = ids.get(host) or new_id()
    row = await tx.one(
        f"""INSERT INTO registry_logins (id, project_id, host, username, sealed, updated_at)
            VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (id) DO UPDATE SET username = $4, sealed = $5, updated_at = $6 RETURNING {_COLUMNS}""",
        *(
            login_id,
            project_id,
            host,
            username,
            tx.process.keyring.seal(login_id, password.encode()),
            tx.now(),
        ),
    )
    return Registry(**row)


async def delete(tx: Transaction, project_id: str, host: str) -> None:
    if not await tx.value(
        "DELETE FROM registry_logins WHERE project_id = $1 AND host = $2 RETURNING true", project_id, host
    ):
        raise NotFound("registry", host, "`gpuaas registries list` shows those of the current project.")


async def list_registries(db: Reader, paging: PageRequest, project_id: str) -> Page[Registry]:
    rows = await db.rows(
        f"SELECT {_COLUMNS} FROM registry_logins WHERE project_id = $1 AND host > $2 ORDER BY host LIMIT $3",
        *(project_id, paging.after(), paging.limit),
    )
    return paging.page(rows, lambda row: Registry(**row), key="host")


async def login_for(db: Reader, project_id: str, host: str) -> RegistryLogin | None:
    row = await db.row("SELECT * FROM registry_logins WHERE project_id = $1 AND host = $2", project_id, host)
    if row is None:
        return None
    return RegistryLogin(row["username"], db.process.keyring.open(row["id"], row["sealed"]).decode())
