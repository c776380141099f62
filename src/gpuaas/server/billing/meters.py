"""A meter is a list of segments, and its amount is always computed afresh from them.

Each window brings the amounts up to date. The ledger hears of them daily and at the stop.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuaas.server.billing import ledger
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.policy import keys, values


@dataclass(frozen=True, kw_only=True)
class Meter:
    id: str
    org_id: str
    project_id: str
    principal_id: str
    resource_type: str
    resource_id: str
    resource_name: str
    sku: str
    hourly_rate_micros: int
    quantity: int


def start(tx: Transaction, meter: Meter, at: datetime) -> None:
    tx.write(
        """WITH meter AS (
               INSERT INTO meters (id, org_id, project_id, principal_id, resource_type, resource_id,
                                   resource_name, sku, running, accrued_at, posted_at)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, true, $11, $11)
           )
           INSERT INTO meter_segments (meter_id, number, hourly_rate_micros, quantity, started_at)
           VALUES ($1, 1, $9, $10, $11)""",
        *(meter.id, meter.org_id, meter.project_id, meter.principal_id, meter.resource_type),
        *(meter.resource_id, meter.resource_name, meter.sku, meter.hourly_rate_micros, meter.quantity, at),
    )


def set_quantity(tx: Transaction, meter_id: str, quantity: int) -> None:
    """From now on. What has been accrued stays as it is."""
    tx.write(
        """WITH meter AS (
               SELECT greatest(accrued_at, $3) AS at FROM meters WHERE id = $1 FOR NO KEY UPDATE
           ), ended AS (
               UPDATE meter_segments SET ended_at = greatest(started_at, at) FROM meter
               WHERE meter_id = $1 AND ended_at IS NULL AND quantity <> $2 RETURNING *
           )
           INSERT INTO meter_segments (meter_id, number, hourly_rate_micros, quantity, started_at)
           SELECT meter_id, number + 1, hourly_rate_micros, $2, ended_at FROM ended""",
        *(meter_id, quantity, tx.now()),
    )


def stop(tx: Transaction, meter_id: str, at: datetime) -> None:
    """Stopping again at an earlier time, after a late report, gives the difference back."""
    tx.write(
        """UPDATE meter_segments SET ended_at = greatest(started_at, $2)
           WHERE meter_id = (SELECT id FROM meters WHERE id = $1 FOR NO KEY UPDATE)
             AND (ended_at IS NULL OR ended_at > $2)""",
        *(meter_id, at),
    )
    _post(tx, meter_id, at, running=False)


async def accrue(tx: Transaction) -> None:
    """All running meters, in one statement. One that is being stopped is skipped: the stop knows better."""
    await tx.execute(
        """UPDATE meters SET amount_micros = meter_amount(id, $1), accrued_at = $1
           WHERE id IN (SELECT id FROM meters WHERE running FOR NO KEY UPDATE SKIP LOCKED)""",
        tx.now(),
    )


async def close_window(db: Database) -> bool:
    """Accrue if a window has passed. Of several workers, one does it."""
    window = timedelta(seconds=(await values.current(db)).get(keys.BILLING_WINDOW))
    now = db.now()
    if not await db.value("SELECT accrued_at <= $1 FROM billing_state", now - window):
        return False
    async with db.transaction() as tx:
        if not await tx.value(
            "UPDATE billing_state SET accrued_at = $1 WHERE accrued_at <= $2 RETURNING true",
            now,
            now - window,
        ):
            return False
        await accrue(tx)
    return True


async def post_daily(db: Database) -> None:
    midnight = db.now().replace(hour=0, minute=0, second=0, microsecond=0)
    due = "SELECT id FROM meters WHERE running AND posted_at < $1"
    for row in await db.rows(due, midnight):
        async with db.transaction() as tx:
            if await tx.value(f"{due} AND id = $2 FOR NO KEY UPDATE", midnight, row["id"]):
                _post(tx, row["id"], midnight, running=True)


def _post(tx: Transaction, meter_id: str, until: datetime, *, running: bool) -> None:
    """Bring the ledger level with what the meter had counted by `until`. The caller has locked the meter."""
    tx.write(
        f"""WITH before AS MATERIALIZED (
                SELECT posted_micros, meter_amount(id, $2) AS amount FROM meters WHERE id = $1
            ), meter AS (
                UPDATE meters m SET running = $3, posted_micros = b.amount, posted_at = $2,
                    amount_micros = CASE WHEN $3 AND m.accrued_at > $2 THEN m.amount_micros ELSE b.amount END,
                    accrued_at = CASE WHEN $3 THEN greatest(m.accrued_at, $2) ELSE $2 END
                FROM before b WHERE m.id = $1 RETURNING m.*, b.posted_micros - b.amount AS gain
            ), posting AS (
                SELECT $4::uuid AS id, org_id, project_id, id AS meter_id, $5::timestamptz AS created_at,
                    gain AS amount_micros, 'revenue' AS other_side,
                    CASE WHEN gain < 0 THEN 'charge' ELSE 'correction' END AS kind,
                    resource_type || ' ' || resource_name || ' on ' || sku
                        || CASE WHEN gain < 0 THEN '' ELSE ' ended earlier than was charged' END AS description,
                    CASE WHEN gain > 0 THEN (
                        SELECT id FROM ledger_transactions WHERE meter_id = $1 AND kind = 'charge'
                        ORDER BY created_at DESC LIMIT 1) END AS corrects_id
                FROM meter WHERE gain <> 0
            ), {ledger.POST}""",
        *(meter_id, until, running, new_id(), tx.now()),
    )
