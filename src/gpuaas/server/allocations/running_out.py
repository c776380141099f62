"""Stops paid work when its money or its budget is gone. It looks every second, by the meters' rates and not windows."""

from datetime import timedelta

from gpuaas.server.allocations import faults, lifecycle
from gpuaas.server.allocations.states import UNFINISHED, Allocation
from gpuaas.server.billing import budgets, funds, grants, meters, outlook
from gpuaas.server.fleet import liveness
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Database, Reader, Row, Transaction
from gpuaas.wire.billing import Budget
from gpuaas.wire.money import from_micros

_Scope = tuple[str, str | None, str | None]
"""An org, and within it a project and a principal, or any."""
_PAID_WORK = f"""a.org_id = $1 AND a.project_id = coalesce($2, a.project_id)
                 AND a.principal_id = coalesce($3, a.principal_id)
                 AND a.{UNFINISHED} AND a.status = 'active' AND a.hourly_rate_micros > 0"""


async def watch_money(db: Database) -> None:
    await faults.follow_nodes(db)
    await grants.expire(db)
    # Budgets come first, since the outlook clears the mark of an org that has spent.
    for budget in await budgets.review(db):
        await _stop_over_budget(db, budget)
    for org_id in await outlook.review(db):
        await _stop_without_money(db, org_id)


async def _stop_without_money(db: Database, org_id: str) -> None:
    async with db.transaction() as tx:
        rows = await _lock_paid_work(tx, scope := (org_id, None, None))
        if rows and (await funds.live(tx, org_id)).available + await _in_doubt(tx, scope) <= 0:
            events.emit(tx, "billing.balance_depleted", org_id, org_id=org_id)
            await _release(tx, rows, "balance_depleted", f"The balance ran out. {funds.how_to_add_money(tx)}")


async def _stop_over_budget(db: Database, seen: Budget) -> None:
    async with db.transaction() as tx:
        if not (rows := await _lock_paid_work(tx, scope := (seen.org_id, seen.project_id, seen.member_id))):
            return
        if not await tx.value(
            "SELECT true FROM budgets WHERE id = $1 AND action = 'stop' FOR SHARE", seen.id
        ):
            return
        budget = await budgets.get(tx, seen.id, None)
        if budget.spent + budget.held - from_micros(await _in_doubt(tx, scope)) >= budget.amount:
            await _release(
                tx, rows, "budget_exceeded", f"{budgets.in_words(budget)} Ask an admin to raise it."
            )


async def _lock_paid_work(tx: Transaction, scope: _Scope) -> list[Row]:
    rows = await tx.rows(
        f"""SELECT a.* FROM allocations a JOIN meters m ON m.id = a.attempt_id
            WHERE {_PAID_WORK} AND {meters.uncovered("$4")} ORDER BY a.id FOR NO KEY UPDATE OF a""",
        *(*scope, tx.now()),
    )
    await meters.lock(tx, [row["attempt_id"] for row in rows])
    return rows


async def _release(tx: Transaction, rows: list[Row], reason_code: str, reason: str) -> None:
    for row in rows:
        await lifecycle.force_release(tx, Allocation.of(row), reason_code, reason)


async def _in_doubt(db: Reader, scope: _Scope) -> int:
    """What is counted for time that no node has vouched for, as after an outage of the server. It may come back.

    A node's first heartbeat on a connection vouches for nothing old: news of an end may still be on its way.
    """
    long_ago = db.now() - timedelta(seconds=liveness.patience_seconds(db.process))
    micros = await db.value(
        f"""SELECT coalesce(sum(greatest(0, {meters.LIVE.format("$4")} - meter_amount(m.id, vouched))), 0)
            FROM allocations a JOIN meters m ON m.id = a.attempt_id JOIN nodes n ON n.id = a.node_id,
                LATERAL (SELECT CASE WHEN n.generation = 1 AND n.offline_since IS NULL THEN a.started_at
                                     ELSE n.last_seen_at END AS vouched) v
            WHERE {_PAID_WORK} AND vouched < $5""",
        *(*scope, db.now(), long_ago),
    )
    return int(micros)
