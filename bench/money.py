"""An accrual pass beside a bare update of the same rows, and a balance read at two sizes of ledger."""

import asyncio
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from datetime import timedelta
from pathlib import Path

from rig import require

from gpuaas.embedded import postgres
from gpuaas.server import app
from gpuaas.server.billing import funds, ledger, meters
from gpuaas.server.identity import users
from gpuaas.server.kit import migrations, sealing
from gpuaas.server.kit.db import connect
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.settings import Settings

METERS, ORGS, PASSES, READS, ROUNDS = 10_000, 100, 21, 500, 9
BARE = "UPDATE meters SET amount_micros = amount_micros + 1, accrued_at = $1 WHERE running"
# Straight into the tables, with their triggers off: ten million postings would take an hour.
FILL = """
    WITH added AS (
        INSERT INTO ledger_transactions (id, org_id, kind, description, created_at, month)
        SELECT lpad(to_hex(n), 32, '0')::uuid, $1, 'credit', '', now(), date_trunc('month', now())
        FROM generate_series(1, $2::integer) n RETURNING id
    ), cached AS (UPDATE accounts SET balance_micros = balance_micros + $2 WHERE org_id = $1 AND kind = 'cash')
    INSERT INTO ledger_entries SELECT t.id, a.id, CASE WHEN a.org_id IS NULL THEN -1 ELSE 1 END
    FROM added t, accounts a WHERE a.org_id = $1 AND a.kind = 'cash' OR a.kind = 'operator_credit'"""


async def new_org(db, name, running):
    async with db.transaction() as tx:
        user = await users.create(tx, name, None, "user")
        await ledger.credit(tx, user.personal_org_id, 10**12, "Benchmark")
        owner = {
            "org_id": user.personal_org_id,
            "project_id": user.default_project_id,
            "principal_id": user.id,
        }
        for number in range(running):
            names = {
                "resource_type": "allocation",
                "resource_id": new_id(),
                "resource_name": "m",
                "sku": "gpu",
            }
            meter = meters.Meter(
                id=new_id(), **owner, **names, hourly_rate_micros=2_900_001 + number, quantity=2
            )
            meters.start(tx, meter, tx.now() - timedelta(hours=3, seconds=number))
    return user.personal_org_id


async def timed(db, step):
    began = time.perf_counter()
    async with db.transaction() as tx:
        await step(tx)
    return (time.perf_counter() - began) * 1000


async def accrual(db):
    for number in range(ORGS):
        await new_org(db, f"org{number}", METERS // ORGS)
    await db.pool.execute("VACUUM ANALYZE")
    bare, ours = [], []
    for _ in range(PASSES):
        bare.append(await timed(db, lambda tx: tx.execute(BARE, tx.now())))
        ours.append(await timed(db, meters.accrue))
    right = "SELECT count(*) FROM meters WHERE amount_micros = meter_amount(id, accrued_at)"
    require(await db.value(right) == METERS, "a pass left a meter wrong.")
    bare, ours = statistics.median(bare), statistics.median(ours)
    print(f"accrual of {METERS} meters: {ours:.0f} ms, bare update {bare:.0f} ms ({ours / bare:.2f})")
    return ours <= 3 * bare


async def with_ledger(db, rows):
    org_id = await new_org(db, "org", 8)
    async with db.transaction() as tx:
        await tx.execute("SET LOCAL session_replication_role = replica")
        await tx.execute(FILL, org_id, rows // 2)
    await db.pool.execute("ANALYZE")
    await db.pool.execute("CHECKPOINT")
    require(await db.value("SELECT count(*) FROM ledger_entries") >= rows, "the ledger is too short.")
    return db, org_id


async def balance_reads(small, large):
    books = [await with_ledger(small, 10_000), await with_ledger(large, 10_000_000)]
    times = [[], []]
    for _ in range(ROUNDS):
        for (db, org_id), taken in zip(books, times, strict=True):
            for _ in range(READS):
                began = time.perf_counter()
                await funds.balance(db, org_id)
                taken.append((time.perf_counter() - began) * 1000)
    few, many = map(statistics.median, times)
    print(f"balance read: {few:.3f} ms at 10,000 ledger rows, {many:.3f} ms at 10,000,000 ({many / few:.2f})")
    return many <= 1.1 * few


async def main(folder):
    async with postgres.starting(folder) as server, AsyncExitStack() as stack:
        await server.ready()
        await migrations.migrate(server.url)
        dbs, control = [], await connect(server.url.replace("@/gpuaas?", "@/postgres?"))
        for name in ("accrual", "small", "large"):
            await control.execute(f"CREATE DATABASE {name} TEMPLATE gpuaas")
            url = server.url.replace("@/gpuaas?", f"@/{name}?")
            settings = Settings(database_url=url, secret_key=sealing.generate_key())
            dbs.append(await stack.enter_async_context(app.connected(settings)))
        await control.close()
        return [await accrual(dbs[0]), await balance_reads(*dbs[1:])]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        require(all(asyncio.run(main(Path(name)))), "a target was missed.")
