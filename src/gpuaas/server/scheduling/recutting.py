"""Changes a GPU's layout. It is here, above the fleet, because the GPU must be idle and stay so."""

from dataclasses import replace

from gpuaas.server.fleet import cuts, layouts
from gpuaas.server.fleet.cuts import Status
from gpuaas.server.fleet.hooks import FleetHooks
from gpuaas.server.fleet.layouts import Device
from gpuaas.server.kit.db import Database, Transaction
from gpuaas.server.kit.errors import Conflict, NotFound
from gpuaas.server.scheduling import calendar
from gpuaas.wire.requests import GpuLayout

_NO_ANSWER = "Its node did not confirm the re-cut in time. Check that its agent is running and up to date."
_DUE = """
    SELECT d.node_id, d.gpu_id FROM devices d JOIN nodes n ON n.id = d.node_id
    WHERE d.cut_status IN ('recutting', 'layout_lost') AND CASE d.cut_status
        WHEN 'recutting' THEN d.cut_deadline <= $1
        ELSE n.status = 'active' AND d.present AND d.healthy AND d.check_id IS NULL AND NOT EXISTS (
            SELECT FROM slots s JOIN occupied_slots o ON o.slot_id = s.id
            WHERE s.device_id = d.id AND NOT s.present) END"""


async def recut(tx: Transaction, node_id: str, gpu_id: str, layout: GpuLayout) -> None:
    device = await _lock(tx, node_id, gpu_id)
    if device.cut_status == Status.RECUTTING:
        raise Conflict("invalid_transition", f"{gpu_id} is being re-cut. Wait until that ends.")
    if not (device.present and device.healthy):
        state = "unhealthy" if device.present else "missing"
        raise Conflict("invalid_transition", f"{gpu_id} is {state}. Mend it first.")
    if layout.kind == "mig" and device.vendor not in ("nvidia", "fake"):
        raise Conflict("mig_unsupported", f"{gpu_id} is not an NVIDIA GPU. Cut it into time-shares instead.")
    if await _occupied(tx, device):
        raise Conflict(
            "gpu_in_use", f"{gpu_id} is in use. Drain its node and let the work end, or release that work."
        )
    profiles = sorted(layout.profiles or ())
    # Bookings of a layout that could not be restored must not bar another try at that layout.
    if device.cut_status == Status.READY or _sizes(layout) != _sizes_on_sale(device):
        await _require_unclaimed(tx, device)
    await cuts.order(
        tx, replace(device, cut_kind=layout.kind, cut_profiles=profiles, cut_shares=layout.shares)
    )


async def tend_layouts(db: Database) -> None:
    """End the re-cuts that are overdue, and mend each lost layout once the work that it had is gone."""
    for due in await db.rows(_DUE, db.now()):
        async with db.transaction() as tx:
            device = await _lock(tx, due["node_id"], due["gpu_id"])
            if not await tx.row(f"{_DUE} AND d.id = $2", tx.now(), device.id):
                continue
            if device.cut_status == Status.RECUTTING:
                cuts.fail(tx, device, _NO_ANSWER)
            elif layouts.as_ordered(device):
                cuts.accept(tx, device)
                await tx.process[FleetHooks].capacity_changed(tx)
            else:
                await cuts.order(tx, device)


async def _lock(tx: Transaction, node_id: str, gpu_id: str) -> Device:
    await calendar.lock(tx)
    await tx.execute("SELECT FROM nodes WHERE id = $1 FOR NO KEY UPDATE", node_id)
    for device in await layouts.of_node(tx, node_id):
        if device.gpu_id == gpu_id:
            return device
    raise NotFound("gpu", gpu_id, "`gpuaas admin nodes show` lists the node's GPUs.")


def _sizes(layout: GpuLayout) -> list[str]:
    if layout.shares:
        return [f"1/{layout.shares}"] * layout.shares
    return sorted(layout.profiles or [""])


def _sizes_on_sale(device: Device) -> list[str]:
    return sorted(slot.piece.profile for slot in device.slots if not slot.retired)


async def _occupied(tx: Transaction, device: Device) -> bool:
    sql = "SELECT EXISTS (SELECT FROM occupied_slots WHERE slot_id = ANY($1))"
    return bool(await tx.value(sql, [slot.id for slot in device.slots]))


async def _require_unclaimed(tx: Transaction, device: Device) -> None:
    claims, until = await tx.one(
        """SELECT count(DISTINCT claim_id), CASE WHEN NOT bool_or(upper_inf(during)) THEN max(upper(during)) END
           FROM claim_slots WHERE live AND slot_id = ANY($1)""",
        [slot.id for slot in device.slots],
    )
    if claims:
        when = f"until {until:%Y-%m-%d %H:%M} UTC" if until else "with no end"
        raise Conflict(
            "gpu_in_use",
            f"{device.gpu_id} is booked {when}. Re-cut another GPU, or wait until its bookings end or are cancelled.",
            claims=claims,
        )
