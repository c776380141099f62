"""What each GPU takes along into a virtual machine. The node proposes it, and only an admin's approval sells it."""

import hashlib
from collections.abc import Collection, Sequence

import msgspec

from gpuaas.server.fleet import health
from gpuaas.server.fleet.hooks import FleetHooks
from gpuaas.server.kit.db import Reader, Row, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid
from gpuaas.wire import workloads
from gpuaas.wire.fleet_requests import SlotApproval
from gpuaas.wire.hardware import CardGroup, Passthrough, Spare
from gpuaas.wire.slices import SliceSlot, SliceSlots, SpareDevice

_UNKNOWN = CardGroup(blockers=["The node has not said what goes with it. Upgrade its agent."])
_PARTS = ("disk", "fabric_function")


def _spares(found: Passthrough, part: str) -> list[Spare]:
    return found.disks if part == "disk" else found.fabric_functions


def _mac_address(device_id: str) -> str:
    return f"02:{hashlib.sha256(device_id.encode()).digest()[:5].hex(':')}"


def _blockers(device: Row, found: Passthrough) -> list[str]:
    """An approved disk holds its slice's data, so its own blockers no longer count."""
    card, approved = found.cards.get(device["gpu_id"], _UNKNOWN), device["slice_slot"]
    if card.blockers or not approved:
        return card.blockers
    if card.functions != approved["functions"]:
        return ["Its PCI addresses have changed. Approve it again."]
    return [
        f"The node no longer has its {part.replace('_', ' ')}, {approved[part]}."
        for part in _PARTS
        if approved[part] and approved[part] not in {each.id for each in _spares(found, part)}
    ]


async def review(tx: Transaction, node_id: str, found: Passthrough) -> None:
    for device in await tx.rows(
        "SELECT * FROM devices WHERE node_id = $1 AND slice_slot IS NOT NULL", node_id
    ):
        if device["for_slices"] != (sold := not _blockers(device, found)):
            tx.write("UPDATE devices SET for_slices = $2 WHERE id = $1", device["id"], sold)


async def _passthrough(db: Reader, node_id: str) -> Passthrough:
    return msgspec.convert(
        await db.value("SELECT passthrough FROM nodes WHERE id = $1", node_id), Passthrough
    )


async def of_node(db: Reader, node_id: str) -> SliceSlots:
    found = await _passthrough(db, node_id)
    devices = await db.rows(
        "SELECT * FROM devices WHERE node_id = $1 AND (present OR slice_slot IS NOT NULL) ORDER BY pci_address, gpu_id",
        node_id,
    )
    taken = {row["slice_slot"][part] for row in devices if row["slice_slot"] for part in _PARTS}
    spare = {part: [each for each in _spares(found, part) if each.id not in taken] for part in _PARTS}
    open_ones = [row for row in devices if not row["slice_slot"] and not _blockers(row, found)]
    proposed = {part: _paired(open_ones, spare[part]) for part in _PARTS}
    slots = []
    for device in devices:
        parts = device["slice_slot"] or {part: proposed[part].get(device["id"]) for part in _PARTS}
        slots.append(
            SliceSlot(
                gpu_id=device["gpu_id"],
                status="approved" if device["slice_slot"] else "proposed",
                functions=found.cards.get(device["gpu_id"], _UNKNOWN).functions,
                numa_node=device["numa_node"],
                disk=parts["disk"],
                disk_mib=next((each.size_mib for each in found.disks if each.id == parts["disk"]), None),
                fabric_function=parts["fabric_function"],
                mac_address=_mac_address(device["id"]),
                blockers=_blockers(device, found),
            )
        )
    spares = [
        SpareDevice(kind=part, **msgspec.structs.asdict(each)) for part in _PARTS for each in spare[part]
    ]
    return SliceSlots(node_id=node_id, slots=slots, spares=spares)


def _paired(devices: Sequence[Row], spares: Sequence[Spare]) -> dict[str, str]:
    """Each GPU first gets one on its own NUMA node, if there is one."""
    free, pairs = [each for each in spares if not each.blockers], dict[str, str]()
    for nearby in (True, False):
        for device in (device for device in devices if device["id"] not in pairs):
            if choice := next(
                (each for each in free if not nearby or each.numa_node == device["numa_node"]), None
            ):
                free.remove(choice)
                pairs[device["id"]] = choice.id
    return pairs


async def approve(tx: Transaction, node_id: str, reference: str, approval: SlotApproval) -> None:
    device = await _unoccupied(tx, node_id, reference)
    found = await _passthrough(tx, node_id)
    if (card := found.cards.get(device["gpu_id"], _UNKNOWN)).blockers:
        raise Conflict("slot_blocked", f"{reference} cannot go into a slice. {' '.join(card.blockers)}")
    spares = {each.id: each for each in (await of_node(tx, node_id)).spares}
    for part, wanted in approval.model_dump(exclude_none=True).items():
        if wanted == (device["slice_slot"] or {}).get(part):
            continue
        if wanted not in spares or spares[wanted].kind != part:
            raise Invalid(f"{part}: the node has no spare {wanted}. `gpuaas admin nodes slots` lists them.")
        if spares[wanted].blockers:
            raise Conflict("slot_blocked", " ".join(spares[wanted].blockers))
    slot = workloads.SliceSlot(
        functions=card.functions,
        pci_id=card.pci_id,
        numa_node=device["numa_node"],
        mac_address=_mac_address(device["id"]),
        **approval.model_dump(),
    )
    await _set(tx, device, slot)


async def withdraw(tx: Transaction, node_id: str, reference: str) -> None:
    device = await _unoccupied(tx, node_id, reference)
    if await tx.value(
        """SELECT true FROM slots s JOIN claim_slots h ON h.slot_id = s.id AND h.live
               JOIN claims c ON c.id = h.claim_id JOIN occurrences o ON o.id = c.holder_id
               JOIN reservations r ON r.id = o.reservation_id JOIN skus k ON k.name = r.sku
           WHERE s.device_id = $1 AND k.shape = $2 LIMIT 1""",
        *(device["id"], workloads.SLICE),
    ):
        raise Conflict(
            "gpu_in_use", f"{reference} is booked for a slice. Drain its node, which moves the booking."
        )
    await _set(tx, device, None)


async def _set(tx: Transaction, device: Row, slot: workloads.SliceSlot | None) -> None:
    tx.write(
        "UPDATE devices SET slice_slot = $2, for_slices = $3 WHERE id = $1", device["id"], slot, bool(slot)
    )
    await tx.process[FleetHooks].capacity_changed(tx)


async def _unoccupied(tx: Transaction, node_id: str, reference: str) -> Row:
    """A slice has an approved disk until it has wiped it."""
    device = await health.find_device(tx, node_id, reference)
    if device["slice_slot"] and await tx.value(
        "SELECT true FROM slots s JOIN occupied_slots o ON o.slot_id = s.id WHERE s.device_id = $1",
        device["id"],
    ):
        raise Conflict("gpu_in_use", f"{reference} is in use. Drain its node and let the work end.")
    return device


async def for_start(db: Reader, node_id: str, gpu_ids: Collection[str]) -> list[workloads.SliceSlot]:
    rows = await db.rows("SELECT gpu_id, slice_slot FROM devices WHERE node_id = $1", node_id)
    slots = {row["gpu_id"]: row["slice_slot"] for row in rows}
    return [msgspec.convert(slots[gpu_id], workloads.SliceSlot) for gpu_id in gpu_ids]
