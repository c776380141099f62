from prometheus_client import Counter, Gauge

from gpuaas.server.delivery.queue import MAIL, NATS, WEBHOOK, Outcomes
from gpuaas.server.kit.db import Database

_ATTEMPTS = Counter("gpuaas_delivery_attempts", "Deliveries that this process tried", ["receiver", "outcome"])
_DIED = Counter("gpuaas_dead_lettered", "Deliveries that this process gave up on", ["receiver"])
_DEAD = Gauge("gpuaas_dead_letters", "Dead letters in the database", ["receiver"])
_WAITING = Gauge("gpuaas_deliveries_waiting", "Deliveries in the database that are not dead", ["receiver"])


def count(kind: str, outcomes: Outcomes, died: int) -> None:
    _ATTEMPTS.labels(kind, "delivered").inc(outcomes.count(None))
    _ATTEMPTS.labels(kind, "failed").inc(len(outcomes) - outcomes.count(None))
    _DIED.labels(kind).inc(died)


async def measure_queues(db: Database) -> None:
    rows = await db.rows(
        """SELECT r.kind, count(*) - count(dead_at), count(dead_at)
           FROM deliveries d JOIN receivers r ON r.id = d.receiver_id GROUP BY r.kind"""
    )
    sizes = {kind: (waiting, dead) for kind, waiting, dead in rows}
    for kind in (NATS, WEBHOOK, MAIL):
        waiting, dead = sizes.get(kind, (0, 0))
        _WAITING.labels(kind).set(waiting)
        _DEAD.labels(kind).set(dead)
