"""What each allocation has used of its CPUs, memory and GPUs."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from gpuaas.server.allocations import series
from gpuaas.server.allocations.series import Point
from gpuaas.server.kit.db import Database, Reader, Row
from gpuaas.wire.metrics import AllocationMetrics, GpuSample, MetricSample
from gpuaas.wire.protocol import Sample
from gpuaas.wire.resources import Allocation

_RECENT_BYTES = 1500
"""Below the size at which PostgreSQL starts to compress a row."""


def _finest_step(db: Reader) -> int:
    return max(1, round(db.process.settings.heartbeat_seconds))


async def record(db: Database, running: Iterable[Row], samples: Mapping[str, Sample]) -> None:
    """`running` is the node's own allocations, so it can speak for no others."""
    now = int(db.now().timestamp())
    lines = {
        row["attempt_id"]: series.encode([_point(now, sample, row["gpus"])])
        for row in running
        if (sample := samples.get(row["attempt_id"]))
    }
    if not lines:
        return
    rows = await db.rows(
        """INSERT INTO attempt_metrics AS m (attempt_id, recent)
           SELECT * FROM unnest($1::uuid[], $2::bytea[]) ORDER BY 1
           ON CONFLICT (attempt_id) DO UPDATE SET recent = m.recent || excluded.recent
           RETURNING attempt_id, length(recent)""",
        *(list(lines), list(lines.values())),
    )
    for attempt_id, size in rows:
        if size > _RECENT_BYTES:
            await _fold(db, attempt_id)


def _point(at: int, sample: Sample, gpus: int) -> Point:
    used = [(gpu.utilization_percent, gpu.memory_used_mib) for gpu in sample.gpus[:gpus]]
    return Point(at, sample.cpu_millis, sample.memory_mib, [*used])


async def _fold(db: Database, attempt_id: str) -> None:
    async with db.transaction() as tx:
        stored = await tx.value(
            "SELECT history || recent FROM attempt_metrics WHERE attempt_id = $1 FOR UPDATE", attempt_id
        )
        tx.write(
            "UPDATE attempt_metrics SET history = $2, recent = '' WHERE attempt_id = $1",
            *(attempt_id, series.encode(series.compacted(series.decode(stored), _finest_step(tx)))),
        )


async def read(db: Reader, allocation: Allocation, since: datetime | None) -> AllocationMetrics:
    attempts = await db.rows(
        """SELECT t.gpu_ids, m.history || m.recent AS stored
           FROM attempts t JOIN attempt_metrics m ON m.attempt_id = t.id
           WHERE t.allocation_id = $1 ORDER BY t.created_at, t.id""",
        allocation.id,
    )
    first = since.timestamp() if since else 0
    runs, step = series.thinned(
        [[point for point in series.decode(row["stored"]) if point.at >= first] for row in attempts],
        _finest_step(db),
    )
    return AllocationMetrics(
        allocation_id=allocation.id,
        step=step,
        cpu_millis=allocation.cpu_millis,
        memory_mib=allocation.memory_mib,
        samples=[
            _present(point, row["gpu_ids"]) for row, run in zip(attempts, runs, strict=True) for point in run
        ],
    )


def _present(point: Point, gpu_ids: Sequence[str]) -> MetricSample:
    return MetricSample(
        at=datetime.fromtimestamp(point.at, UTC),
        cpu_millis=None if point.cpu_millis is None else round(point.cpu_millis),
        memory_mib=point.memory_mib,
        gpus=[
            GpuSample(id=gpu_id, utilization_percent=load, memory_used_mib=used)
            for gpu_id, (load, used) in zip(gpu_ids, point.gpus, strict=False)
            if (load, used) != (None, None)
        ],
    )
