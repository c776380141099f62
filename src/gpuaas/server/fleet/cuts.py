"""Brings a card to the layout that an admin ordered, and keeps it there. Callers hold the node's row lock.

Only the node's answer to the latest order ends a re-cut. A report that merely looks right could be older
than an order that the node has yet to carry out.
"""

from datetime import timedelta
from enum import StrEnum

from gpuaas.server.fleet import layouts, node_tasks
from gpuaas.server.fleet.hooks import FleetHooks
from gpuaas.server.fleet.layouts import Device
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.wire.protocol import Hardware
from gpuaas.wire.tasks import Recut

PATIENCE = timedelta(minutes=10)


class Status(StrEnum):
    READY = "ready"
    RECUTTING = "recutting"
    FAILED = "recut_failed"
    LOST = "layout_lost"


async def order(tx: Transaction, device: Device) -> None:
    """`device` bears the layout that is wanted. None of its slots is occupied."""
    tx.write(
        "UPDATE devices SET cut_kind = $2, cut_profiles = $3, cut_shares = $4 WHERE id = $1",
        *(device.id, device.cut_kind, device.cut_profiles, device.cut_shares),
    )
    # After a failure the card may look right, and yet have a change of mode waiting for its next reset.
    if device.cut_status == Status.READY and layouts.as_ordered(device):
        _finish(tx, device)
    else:
        task = Recut(new_id(), device.id, device.gpu_id, device.cut_profiles)
        node_tasks.send(tx, device.node_id, task)
        tx.write(
            """UPDATE devices SET cut_status = $2, cut_id = $3, cut_deadline = $4, cut_error = NULL
               WHERE id = $1""",
            *(device.id, Status.RECUTTING, task.id, tx.now() + PATIENCE),
        )
        events.emit(tx, "nodes.gpu_recutting", device.node_id, gpu_id=device.gpu_id)
    await tx.process[FleetHooks].capacity_changed(tx)


async def follow_report(tx: Transaction, node_id: str, report: Hardware) -> None:
    """The devices' rows already hold what it says."""
    for device in await layouts.of_node(tx, node_id):
        if device.cut_status in (Status.RECUTTING, Status.FAILED):
            _take_answer(tx, device, report)
        elif (gone := layouts.vanished(device)) or not layouts.as_ordered(device):
            layouts.withdraw(tx, gone)
            if device.cut_status != Status.LOST:
                _set_status(tx, device, Status.LOST)
                events.emit(tx, "nodes.gpu_layout_lost", node_id, gpu_id=device.gpu_id)
        else:
            accept(tx, device)


def _take_answer(tx: Transaction, device: Device, report: Hardware) -> None:
    answer = report.recuts.get(device.gpu_id)
    if answer is None or answer.id != device.cut_id:
        return
    looked_since = device.vendor not in report.inventory.stale
    if answer.error is None and looked_since and layouts.as_ordered(device):
        _finish(tx, device)
    elif device.cut_status == Status.RECUTTING and (answer.error or looked_since):
        fail(tx, device, answer.error or "The card does not show the layout that it was given.")


def accept(tx: Transaction, device: Device) -> None:
    """Sell the card as it now is."""
    layouts.adopt(tx, device)
    if device.cut_status != Status.READY:
        _set_status(tx, device, Status.READY)


def _finish(tx: Transaction, device: Device) -> None:
    node_tasks.settle(tx, device.node_id, device.id)
    if device.cut_kind == "whole":
        # So that an operator can take over with tools of their own.
        tx.write("UPDATE devices SET cut_kind = NULL WHERE id = $1", device.id)
    accept(tx, device)
    events.emit(tx, "nodes.gpu_recut", device.node_id, gpu_id=device.gpu_id, kind=device.cut_kind)


def fail(tx: Transaction, device: Device, error: str) -> None:
    node_tasks.settle(tx, device.node_id, device.id)
    _set_status(tx, device, Status.FAILED, error)
    events.emit(tx, "nodes.gpu_recut_failed", device.node_id, gpu_id=device.gpu_id, error=error)


def _set_status(tx: Transaction, device: Device, status: Status, error: str | None = None) -> None:
    tx.write(
        "UPDATE devices SET cut_status = $2, cut_deadline = NULL, cut_error = $3 WHERE id = $1",
        *(device.id, status, error),
    )
