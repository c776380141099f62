from datetime import timedelta

from gpuaas.server.kit import audit
from gpuaas.server.kit.db import Database
from gpuaas.server.policy import keys, values


async def expire_audit_entries(db: Database) -> None:
    await audit.drop_before(
        db, db.now() - timedelta(days=(await values.current(db)).get(keys.AUDIT_RETENTION))
    )
