"""When an allocation that has an end is warned of it, and when it is told to stop."""

from datetime import datetime, timedelta

from gpuaas.server.allocations.states import Allocation
from gpuaas.server.fleet import node_tasks
from gpuaas.server.kit import events, jobs
from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.server.policy import keys, values
from gpuaas.wire.tasks import Warn

DEADLINE_JOB = "allocations.deadline"


def cause(allocation: Allocation, started_at: datetime, ends_at: datetime) -> tuple[str, str]:
    if (seconds := allocation.duration_seconds) and ends_at >= started_at + timedelta(seconds=seconds):
        return "duration_reached", "Its time was up."
    if allocation.occurrence_id:
        return "booking_ended", "Its booking ended."
    return "cut_short", "Its GPUs are booked from then on, or its node lets nothing stay longer."


async def timetable(
    tx: Transaction, allocation: Allocation, started_at: datetime, ends_at: datetime | None
) -> dict[str, datetime | None]:
    """An end that its owner did not choose is signalled early, so that the grace period is over by then."""
    if ends_at is None:
        return {"ends_at": None, "deadline": None, "warn_at": None}
    policies, deadline = await values.current(tx), ends_at
    if cause(allocation, started_at, ends_at)[0] == "cut_short":
        deadline -= min(timedelta(seconds=policies.get(keys.GRACE)), (ends_at - started_at) / 4)
    ahead = timedelta(seconds=policies.get(keys.END_WARNING, allocation.org_id, allocation.project_id))
    await jobs.enqueue(tx, DEADLINE_JOB, allocation.id, delay=deadline - tx.now())
    return {
        "ends_at": ends_at,
        "deadline": deadline,
        "warn_at": deadline - min(ahead, (deadline - started_at) / 2),
    }


def announce(tx: Transaction, allocation: Allocation, event_type: str, at: datetime, message: str) -> None:
    """By an event, in its terminals, and by the signal that it asked for."""
    assert allocation.node_id and allocation.attempt_id
    node_tasks.send(
        tx, allocation.node_id, Warn(new_id(), allocation.attempt_id, message, allocation.warning_signal)
    )
    events.emit(
        tx,
        event_type,
        allocation.id,
        org_id=allocation.org_id,
        project_id=allocation.project_id,
        name=allocation.name,
        ends_at=at,
        message=message,
    )
