"""A command's output, kept in chunks by offset, so that a node can send any part twice. Attempts follow on."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gpuaas.server.allocations.states import FINAL, topic
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.wire.protocol import Output
from gpuaas.wire.workloads import LOG_LIMIT_BYTES


async def store(db: Database, node_id: str, chunk: Output) -> int:
    """Where the stored output now ends."""
    end = chunk.offset + len(chunk.data)
    async with db.transaction() as tx:
        attempt = await tx.row(
            "SELECT allocation_id, log_base, log_end FROM attempts WHERE id = $1 AND node_id = $2 FOR NO KEY UPDATE",
            *(chunk.workload_id, node_id),
        )
        if not attempt:
            return end
        extend(tx, attempt["allocation_id"], attempt["log_base"], attempt["log_end"], chunk)
    return max(end, int(attempt["log_end"] - attempt["log_base"]))


def extend(tx: Transaction, allocation_id: str, base: int, stored: int, chunk: Output) -> None:
    """The caller has locked the attempt, and read from it where its part of the log begins and ends."""
    if (end := base + chunk.offset + len(chunk.data)) > stored:
        tx.write(
            """WITH added AS (INSERT INTO log_chunks (attempt_id, end_offset, data) VALUES ($1, $2, $3)),
                    trimmed AS (DELETE FROM log_chunks WHERE end_offset <= $4
                                AND attempt_id = ANY(ARRAY(SELECT id FROM attempts WHERE allocation_id = $5)))
               UPDATE attempts SET log_end = $2 WHERE id = $1""",
            *(
                chunk.workload_id,
                end,
                chunk.data[max(0, stored - base - chunk.offset) :],
                end - LOG_LIMIT_BYTES,
            ),
            allocation_id,
        )
        tx.signal(topic(allocation_id, "output"))


@dataclass(frozen=True)
class Extent:
    allocation_id: str
    end: int
    complete: bool


async def extent(db: Reader, allocation_id: str, offset: int, wait_seconds: float) -> Extent:
    """How much output there is, once there is some past `offset`, or no more can come, or the wait is over."""
    signals = db.process.signals
    deadline = asyncio.get_running_loop().time() + wait_seconds
    with signals.watch(topic(allocation_id, "output")) as changed:
        while True:
            status, end = await db.one(
                """SELECT status, (SELECT coalesce(max(log_end), 0) FROM attempts WHERE allocation_id = $1)
                   FROM allocations WHERE id = $1""",
                allocation_id,
            )
            if end > offset or status in FINAL or not await signals.wait(changed, deadline):
                return Extent(allocation_id, end, status in FINAL)


async def read(db: Reader, extent: Extent, offset: int) -> AsyncIterator[bytes]:
    """A few chunks at a time, so that a slow reader holds neither memory nor a connection."""
    offset = max(offset, extent.end - LOG_LIMIT_BYTES)
    while offset < extent.end:
        rows = await db.rows(
            """SELECT c.* FROM attempts t, LATERAL (
                   SELECT end_offset, data FROM log_chunks
                   WHERE attempt_id = t.id AND end_offset > $2 AND end_offset <= $3 ORDER BY end_offset LIMIT 32) c
               WHERE allocation_id = $1 AND log_end > $2 ORDER BY end_offset LIMIT 32""",
            *(extent.allocation_id, offset, extent.end),
        )
        if not rows:
            return
        yield b"".join(data[max(0, offset - (end - len(data))) :] for end, data in rows)
        offset = rows[-1]["end_offset"]
