"""Money set aside for something that is promised. A meter that names a hold draws it down as it is charged."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, datetime
from typing import NamedTuple

from gpuaas.server.billing import budgets, funds, ledger
from gpuaas.server.billing.budgets import Spender
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.kit.paging import PageRequest
from gpuaas.wire.billing import Hold
from gpuaas.wire.money import from_micros
from gpuaas.wire.resources import Page


class Promise(NamedTuple):
    micros: int
    reason: str
    time: datetime
    """When it is to be spent."""


async def _require(tx: Transaction, spender: Spender, promises: Sequence[Promise]) -> None:
    await ledger.lock(tx, spender.org_id)
    by_month: Counter[date] = Counter()
    for promise in promises:
        by_month[budgets.month_of(promise.time)] += promise.micros
    await funds.require(tx, await funds.live(tx, spender.org_id), spender, by_month.total(), "This", by_month)


def _post(tx: Transaction, spender: Spender, micros: int, reason: str) -> str:
    description = f"{from_micros(micros)} held: {reason}"
    return ledger.post(
        tx, spender.org_id, "hold", description, cash=-micros, held=micros, project_id=spender.project_id
    )


async def place(tx: Transaction, spender: Spender, promises: Sequence[Promise]) -> list[str | None]:
    """The id of each hold, or None for what is free. Together they must fit the balance and every budget."""
    if any(promise.micros for promise in promises):
        await _require(tx, spender, promises)
    hold_ids = [new_id() if promise.micros else None for promise in promises]
    for hold_id, (micros, reason, time) in tx.side_by_side(zip(hold_ids, promises, strict=True)):
        if hold_id:
            transaction_id = _post(tx, spender, micros, reason)
            tx.write(
                """INSERT INTO holds (id, org_id, project_id, principal_id, reason, amount_micros, transaction_id,
                       created_at, for_time) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)""",
                *(hold_id, *spender, reason, micros, transaction_id, tx.now(), time),
            )
    return hold_ids


async def add_to(tx: Transaction, hold_id: str, spender: Spender, promise: Promise) -> None:
    if promise.micros:
        await _require(tx, spender, [promise])
        _post(tx, spender, promise.micros, promise.reason)
        tx.write("UPDATE holds SET amount_micros = amount_micros + $2 WHERE id = $1", hold_id, promise.micros)


async def give_back(tx: Transaction, hold_id: str, micros: int | None = None) -> int:
    """That much, or all that is left, so it is safe to repeat. Stop the hold's meter first. Gives what went back."""
    await ledger.lock(tx, await tx.value("SELECT org_id FROM holds WHERE id = $1", hold_id))
    hold = await tx.one("SELECT * FROM holds WHERE id = $1", hold_id)
    if back := hold["left_micros"] if micros is None else min(micros, hold["left_micros"]):
        tx.write("UPDATE holds SET returned_micros = returned_micros + $2 WHERE id = $1", hold_id, back)
        ledger.post(
            tx,
            hold["org_id"],
            "hold_return",
            f"{from_micros(back)} no longer held: {hold['reason']}",
            cash=back,
            held=-back,
            project_id=hold["project_id"],
            corrects_id=hold["transaction_id"],
        )
    return int(back)


async def list_holds(db: Reader, paging: PageRequest, org_id: str, project_id: str | None) -> Page[Hold]:
    rows = await db.rows(
        """SELECT * FROM holds WHERE org_id = $1 AND project_id = coalesce($2, project_id) AND id < $3
           ORDER BY id DESC LIMIT $4""",
        *(org_id, project_id, paging.before_id, paging.limit),
    )
    return paging.page(rows, lambda row: _present(db, row))


def _present(db: Reader, row: Row) -> Hold:
    return Hold(
        **{name: row[name] for name in ("id", "project_id", "reason", "created_at")},
        amount=from_micros(row["amount_micros"]),
        drawn=from_micros(row["drawn_micros"]),
        returned=from_micros(row["returned_micros"]),
        left=from_micros(row["left_micros"]),
        currency=db.process.settings.currency,
    )
