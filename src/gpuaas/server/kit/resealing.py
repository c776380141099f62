"""Moves every sealed value to the first key of the ring, so that the others can be thrown away."""

from gpuaas.server.kit import audit
from gpuaas.server.kit.db import Database

_BATCH = 500
_PURPOSES = {"secrets": "name", "idempotency_keys": "encode(scope, 'hex')", "node_tasks": "node_id::text"}
"""In other tables, a value is sealed for its row's id."""


async def reseal(db: Database) -> dict[str, int]:
    """How many values of each column were moved. Servers may run meanwhile, and a run that is cut short is safe."""
    columns = await db.rows(
        """SELECT table_name, column_name FROM information_schema.columns
           WHERE table_schema = current_schema() AND data_type = 'bytea' AND column_name LIKE 'sealed%'
           ORDER BY 1, 2"""
    )
    moved = {f"{table}.{column}": await _reseal(db, table, column) for table, column in columns}
    async with db.transaction() as tx:
        audit.record(tx, "key.rotate", db.process.keyring.name, details={"moved": sum(moved.values())})
    return moved


async def _reseal(db: Database, table: str, column: str) -> int:
    keyring, moved = db.process.keyring, 0
    key = "scope" if table == "idempotency_keys" else "name" if table == "secrets" else "id"
    stale = f"""SELECT {key}, {_PURPOSES.get(table, "id::text")} AS purpose, {column} FROM {table}
                WHERE position($1 IN {column}) <> 1"""
    rows = await db.rows(f"{stale} ORDER BY {key} LIMIT {_BATCH}", f"{keyring.name}:".encode())
    while rows:
        for row_key, purpose, sealed in rows:
            # A row at a time, so that no lock is held while another is waited for. One that changed is left.
            await db.pool.execute(
                f"UPDATE {table} SET {column} = $3 WHERE {key} = $1 AND {column} = $2",
                *(row_key, sealed, keyring.seal(purpose, keyring.open(purpose, sealed))),
            )
        moved += len(rows)
        rows = await db.rows(
            f"{stale} AND {key} > $2 ORDER BY {key} LIMIT {_BATCH}", f"{keyring.name}:".encode(), rows[-1][0]
        )
    return moved
