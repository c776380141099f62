"""Placements and quotes on a full fleet with a long queue, beside reading its whole calendar afresh."""

import gc
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import uvloop
from rig import require

from gpuaas.embedded import postgres
from gpuaas.server import app
from gpuaas.server.allocations import admission, queue, quotes, reports, views
from gpuaas.server.billing import ledger
from gpuaas.server.check import check
from gpuaas.server.fleet import inventory, nodes, skus
from gpuaas.server.fleet.hooks import Report
from gpuaas.server.identity import users
from gpuaas.server.kit import migrations, sealing
from gpuaas.server.kit.access import Caller, Role
from gpuaas.server.kit.db import connect
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.kit.settings import Settings
from gpuaas.server.reservations import booking
from gpuaas.server.scheduling import snapshot
from gpuaas.wire.calendar_requests import QuoteRequest, ReservationRequest
from gpuaas.wire.hardware import Gpu, Inventory
from gpuaas.wire.protocol import Ended, Hardware, Started
from gpuaas.wire.requests import AllocationRequest, NewNode, NewSku

TARGET_MS, ROUNDS = 50, 500
SIZES = [1, 1, 1, 1, 2, 2, 4, 8]
WAITING = "SELECT count(*) FROM allocations WHERE status = 'requested'"
# Straight into the table, since each request would also be told its outlook.
JOIN = """
    INSERT INTO allocations (id, org_id, project_id, principal_id, name, sku, gpus, cpu_millis, memory_mib, disk_mib,
        hourly_rate_micros, duration_seconds, created_at, status)
    SELECT gen_random_uuid(), $1, $2, $3, gen_random_uuid(), 'gpu', $4, 1000 * $4, 1024 * $4, 0, 10000, $5, now(),
        'requested'"""


class Fleet:
    def __init__(self, db, size):
        self.db, self.size, self.random, self.callers = db, size, random.Random(size), []

    async def build(self):
        db = self.db
        await db.pool.execute(
            "INSERT INTO policies (key, value) VALUES ('allocation.max_concurrent_per_user', '9999')"
        )
        async with db.transaction() as tx:
            await skus.create(tx, NewSku(name="gpu", gpu_counts=[1, 2, 4, 8], hourly_price="0.01"))
            for number in range(self.size):
                await self._add_node(tx, f"n{number}")
            for number in range(self.size // 5):
                user = await users.create(tx, f"user{number}", None, "user")
                await ledger.credit(tx, user.personal_org_id, 10**12, "Benchmark")
                place = {"org_id": user.personal_org_id, "project_id": user.default_project_id}
                roles = {"platform_role": "user", "role": Role.OWNER, "org_role": Role.OWNER, "scopes": None}
                self.callers.append(Caller(principal_id=user.id, token_id="", **place, **roles))
        await db.pool.execute("ANALYZE")
        for _ in range(self.size):
            async with db.transaction() as tx:
                await booking.book(
                    tx,
                    self.anyone(),
                    self.booking(ReservationRequest, (1, 7 * 24), repeat="FREQ=DAILY;COUNT=10"),
                )
        await self.fill_the_queue()
        await db.pool.execute("ANALYZE")
        await queue.dispatch_now(db)
        await self.fill_the_queue()
        await self.start_what_was_placed()
        await db.pool.execute("VACUUM ANALYZE")
        await db.pool.execute("CHECKPOINT")

    async def _add_node(self, tx, name):
        node_id, ids = await nodes.add(tx, NewNode(name=name)), [f"{name}-{n}" for n in range(8)]
        gpus = [
            Gpu(id=id, vendor="fake", numa_node=n // 4, links={other: "NV18" for other in ids if other != id})
            for n, id in enumerate(ids)
        ]
        found = Inventory(hostname=name, cpus=64, memory_mib=2**20, disk_mib=2**20, gpus=gpus)
        await inventory.record(tx, node_id, 0, Hardware(inventory=found, fences=[]))

    def anyone(self):
        return self.random.choice(self.callers)

    def work(self):
        return {"gpus": self.random.choice(SIZES), "duration": self.random.randint(600, 12 * 3600)}

    def booking(self, kind, hours=None, **more):
        """Without `hours`, half are for so soon that they mostly clash."""
        hours = hours or self.random.choice([(0.01, 0.1), (1, 24)])
        start = self.db.now() + timedelta(hours=self.random.uniform(*hours))
        return kind(sku="gpu", start=start, **self.work(), **more)

    async def fill_the_queue(self):
        callers = (self.anyone() for _ in range(10 * self.size - await self.db.value(WAITING)))
        rows = [(each.org_id, each.project_id, each.principal_id, *self.work().values()) for each in callers]
        await self.db.pool.executemany(JOIN, rows)

    async def start_what_was_placed(self):
        rows = await self.db.rows("SELECT node_id, attempt_id FROM allocations WHERE status = 'provisioning'")
        for node_id, id in rows:
            await reports.apply(
                self.db, node_id, {id: Report(Started(workload_id=id, age_seconds=0), self.db.now())}
            )
        return len(rows)

    async def end_a_job(self, node_id, id):
        ended = Ended(workload_id=id, age_seconds=1, ran_seconds=1, exit_code=0)
        await reports.apply(self.db, node_id, {id: Report(ended, self.db.now())})

    async def request(self):
        async with self.db.transaction() as tx:
            asked = AllocationRequest(sku="gpu", queue=True, **self.work())
            allocation, outlooks = await admission.admit(tx, self.anyone(), asked)
            shown = await views.shown(tx, allocation.id, allocation.project_id, outlooks)
        return "told its start" if shown.expected_start else shown.status

    async def quote(self, request):
        found = await quotes.quote(self.db, self.anyone(), request)
        told = found.expected_start or found.clashes[0].alternatives
        return "available" if found.available else "told when" if told else "no answer"

    async def book(self):
        with suppress(Conflict):
            async with self.db.transaction() as tx:
                await booking.book(tx, self.anyone(), self.booking(ReservationRequest))
            return "booked"
        return "refused"

    async def read_afresh(self):
        kept, latest = self.db.process[snapshot.Latest].snapshot, self.db.process[snapshot.Latest]
        latest.snapshot = snapshot.Snapshot()
        await snapshot.load(self.db)
        latest.snapshot = kept


async def measure(db, size):
    fleet = Fleet(db, size)
    await fleet.build()
    gc.collect()
    times, outcomes = defaultdict(list), defaultdict(Counter)

    async def timed(name, step):
        began = time.perf_counter()
        outcome = await step
        times[name].append((time.perf_counter() - began) * 1000)
        outcomes[name].update([outcome] if outcome else [])

    booked = await db.value("SELECT count(*) FROM occurrences")
    busy = await db.value("SELECT count(*) FROM occupied_slots")
    print(
        f"{size} nodes with {busy} of {8 * size} GPUs busy, {booked} bookings, {await db.value(WAITING)} waiting"
    )
    for _ in range(ROUNDS):
        job = await db.one(
            "SELECT node_id, attempt_id FROM allocations WHERE status = 'active' ORDER BY ends_at LIMIT 1"
        )
        await timed(placing := "a job ends, and waiters are placed", fleet.end_a_job(*job))
        outcomes[placing]["placed"] += await fleet.start_what_was_placed()
        await timed("a request", fleet.request())
        await timed("a quote for work", fleet.quote(QuoteRequest(sku="gpu", **fleet.work())))
        await timed("a quote for a booking", fleet.quote(fleet.booking(QuoteRequest)))
        await timed("a booking", fleet.book())
        await fleet.fill_the_queue()
    require(outcomes[placing]["placed"] > ROUNDS / 2, "hardly anything was placed.")
    require(
        all(each.sound for each in await check(db.process.settings.database_url)), "the data is not sound."
    )
    p99s = {name: statistics.quantiles(taken, n=100)[-1] for name, taken in times.items()}
    for name, taken in times.items():
        print(
            f"  {name}: median {statistics.median(taken):.1f} ms, p99 {p99s[name]:.1f} ms {dict(outcomes[name])}"
        )
    for _ in range(5):
        await timed("afresh", fleet.read_afresh())
    print(
        f"  reading the whole calendar, as a process does once: {statistics.median(times['afresh']):.0f} ms"
    )
    return max(p99s.values()) < TARGET_MS


async def main(folder, sizes):
    async with postgres.starting(folder) as server:
        await server.ready()
        await migrations.migrate(server.url)
        met = []
        for size in sizes:
            control = await connect(server.url.replace("@/gpuaas?", "@/postgres?"))
            await control.execute(f"CREATE DATABASE fleet{size} TEMPLATE gpuaas")
            await control.close()
            url = server.url.replace("@/gpuaas?", f"@/fleet{size}?")
            async with app.connected(Settings(database_url=url, secret_key=sealing.generate_key())) as db:
                met.append(await measure(db, size))
        return met


if __name__ == "__main__":
    # As `gpuaas` sets it.
    gc.set_threshold(50_000)
    with tempfile.TemporaryDirectory() as name:
        sizes = list(map(int, sys.argv[1:])) or [100, 1000]
        require(all(uvloop.run(main(Path(name), sizes))), "a target was missed.")
