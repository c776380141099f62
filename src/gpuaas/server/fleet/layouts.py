"""A device's slots: one for the whole card, one for each MIG instance, or its time-shares. Never a mix.

A slot keeps its kind and its profile for life, so a claim on it is always for the same size.
Whoever writes here holds the node's row lock.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.wire import parts
from gpuaas.wire.hardware import Gpu


class Piece(NamedTuple):
    """Something that the card offers now."""

    kind: str
    profile: str
    unit: str
    memory_mib: int | None
    mig_uuid: str | None = None
    approved: bool = True


class Slot(NamedTuple):
    id: str
    part: str
    retired: bool
    present: bool
    piece: Piece


@dataclass(frozen=True, kw_only=True)
class Device:
    id: str
    node_id: str
    gpu_id: str
    vendor: str
    present: bool
    healthy: bool
    memory_mib: int | None
    mig_instances: list[Piece] | None
    cut_kind: str | None
    cut_profiles: list[str]
    cut_shares: int | None
    cut_status: str
    cut_id: str | None
    slots: list[Slot]


async def of_node(db: Reader, node_id: str) -> list[Device]:
    rows = await db.rows(
        """SELECT d.*, (
               SELECT coalesce(jsonb_agg(jsonb_build_array(
                   s.id, s.part, s.retired, s.present,
                   jsonb_build_array(s.kind, s.profile, s.unit, s.memory_mib, s.mig_uuid, s.approved))
                   ORDER BY s.retired, s.id), '[]')
               FROM slots s WHERE s.device_id = d.id) AS slots
           FROM devices d WHERE node_id = $1 ORDER BY id""",
        node_id,
    )
    return list(map(_device, rows))


def _device(row: Row) -> Device:
    return msgspec.convert(dict(row), Device)


def mig_instances(gpu: Gpu) -> list[Piece] | None:
    found = {
        (name := parts.instance_name(each)): Piece(
            "mig", each.profile or "", name, each.memory_mib, each.uuid, parts.can_be_granted(gpu, each)
        )
        for each in gpu.mig_devices
    }
    return list(found.values()) if gpu.mig_enabled else None


def as_ordered(device: Device) -> bool:
    """Whether the card is in the state that its admin's order needs."""
    if device.cut_kind == "mig":
        return sorted(each.profile for each in device.mig_instances or ()) == sorted(device.cut_profiles)
    return device.cut_kind is None or device.mig_instances is None


def _pieces(device: Device) -> list[Piece]:
    if device.mig_instances is not None:
        return device.mig_instances
    if shares := device.cut_shares:
        memory_mib = device.memory_mib and device.memory_mib // shares
        names = (parts.share_name(number + 1, shares) for number in range(shares))
        return [Piece("shared", f"1/{shares}", name, memory_mib) for name in names]
    return [Piece("whole", "", "", device.memory_mib)]


def vanished(device: Device) -> list[Slot]:
    """A card that has left its ordered layout loses every slot, so that it drains and can be cut again."""
    offered = {(each.kind, each.unit) for each in _pieces(device)} if as_ordered(device) else set()
    return [
        slot
        for slot in device.slots
        if not slot.retired and (slot.piece.kind, slot.piece.unit) not in offered
    ]


def withdraw(tx: Transaction, slots: Collection[Slot]) -> None:
    if ids := [slot.id for slot in slots if slot.present]:
        tx.write("UPDATE slots SET present = false WHERE id = ANY($1)", ids)


def adopt(tx: Transaction, device: Device) -> None:
    """Make the slots those of the card. None that has vanished may be occupied."""
    pieces, spare = _pieces(device), list(device.slots)
    chosen: dict[Piece, Slot] = {}
    # An instance that is back under another name takes a slot of its size, and with it that slot's bookings.
    for retired, by_name in itertools.product((False, True), (True, False)):
        for piece, slot in itertools.product(pieces, [each for each in spare if each.retired == retired]):
            alike = (slot.piece.kind, slot.piece.profile) == (piece.kind, piece.profile)
            if (
                alike
                and piece not in chosen
                and slot in spare
                and (slot.piece.unit == piece.unit or not by_name)
            ):
                chosen[piece] = slot
                spare.remove(slot)
    if unused := [slot.id for slot in spare if not slot.retired]:
        tx.write("UPDATE slots SET retired = true WHERE id = ANY($1)", unused)
    taken = {slot.part for slot in device.slots}
    for piece in pieces:
        if (old := chosen.get(piece)) is None:
            numbered = (f"{piece.profile}#{number}" for number in itertools.count(1))
            part = "" if piece.kind == "whole" else next(each for each in numbered if each not in taken)
            taken.add(part)
            tx.write(
                """INSERT INTO slots (id, device_id, node_id, part, kind, profile, unit, memory_mib, mig_uuid, approved)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)""",
                *(new_id(), device.id, device.node_id, part, *piece),
            )
        elif old.piece != piece or old.retired or not old.present:
            tx.write(
                """UPDATE slots SET retired = false, present = true, unit = $2, memory_mib = $3, mig_uuid = $4,
                       approved = $5 WHERE id = $1""",
                *(old.id, piece.unit, piece.memory_mib, piece.mig_uuid, piece.approved),
            )
