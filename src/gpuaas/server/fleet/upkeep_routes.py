from typing import Annotated

from fastapi import Query, Response

from gpuaas.server.fleet import health, nodes, readings, rollouts, slice_slots, views
from gpuaas.server.fleet.streams import open_stream
from gpuaas.server.kit.access import Access
from gpuaas.server.kit.db import Database, Reader, Transaction
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.kit.filters import Search
from gpuaas.server.kit.paging import Paging, cursor_for
from gpuaas.server.kit.routing import Routes
from gpuaas.wire.fleet_requests import Clearance, GpuCheck, NewRollout, SlotApproval
from gpuaas.wire.health import NodeHealth, NodeMetrics, Rollout, XidRule
from gpuaas.wire.requests import Moment
from gpuaas.wire.resources import NodeDetail, Page
from gpuaas.wire.slices import SliceSlots
from gpuaas.wire.streams import ReadLog

admin = Routes("fleet", Access.OPS)


@admin.get("admin/fleet-health")
async def list_node_health(db: Reader, paging: Paging, search: Search = None) -> Page[NodeHealth]:
    return await views.list_health(db, paging, search)


@admin.get("admin/nodes/{id}/metrics")
async def get_node_metrics(db: Reader, id: str, since: Moment | None = None) -> NodeMetrics:
    """Of each of its GPUs, by default over the last hour, in at most 400 samples."""
    return await readings.of_node(db, await nodes.find_id(db, id), since)


@admin.get("admin/nodes/{id}/log", "text/plain")
async def get_agent_log(
    db: Database, id: str, lines: Annotated[int, Query(ge=1, le=10000)] = 200
) -> Response:
    """The end of its agent's log, in JSON lines. The node must be online."""
    node_id = await nodes.find_id(db, id)
    if not await db.value("SELECT offline_since IS NULL AND epoch > 0 FROM nodes WHERE id = $1", node_id):
        raise Conflict("node_offline", "Its agent is not connected. Read recent.log in its state folder.")
    async with open_stream(db, node_id, ReadLog(lines=lines)) as stream:
        text = await stream.recv(decode=False)
    return Response(text, headers={"X-Content-Type-Options": "nosniff"}, media_type="text/plain")


@admin.get("admin/xids")
async def list_xid_rules(db: Reader, paging: Paging) -> Page[XidRule]:
    """What each Xid does to a GPU. The policy `health.xid_actions` changes it."""
    rest = [each for each in await health.rules(db) if each.code > int(paging.after("-1", str.isdecimal)[:9])]
    items = rest[: paging.limit - 1]
    return Page(items=items, next_cursor=cursor_for(str(items[-1].code)) if len(rest) > len(items) else None)


@admin.change("POST", "admin/nodes/{id}/gpus/{gpu_id}/check", "gpu.check", 202)
async def check_gpu(tx: Transaction, id: str, gpu_id: str, body: GpuCheck | None = None) -> NodeDetail:
    """It is off sale from now, is reset and loaded once it is idle, and returns if it passes."""
    await health.request_check(
        tx, node_id := await nodes.find_id(tx, id), gpu_id, reset=not body or body.reset
    )
    return await views.get_node(tx, node_id)


@admin.change("POST", "admin/nodes/{id}/gpus/{gpu_id}/clear", "gpu.clear", access=Access.ADMIN)
async def clear_gpu(tx: Transaction, id: str, gpu_id: str, body: Clearance) -> NodeDetail:
    """End its quarantine or its burn-in without a check."""
    await health.clear(tx, node_id := await nodes.find_id(tx, id), gpu_id)
    return await views.get_node(tx, node_id)


@admin.get("admin/nodes/{id}/slice-slots")
async def get_slice_slots(db: Reader, id: str) -> SliceSlots:
    return await slice_slots.of_node(db, await nodes.find_id(db, id))


@admin.change("PUT", "admin/nodes/{id}/slice-slots/{gpu_id}", "slot.approve", access=Access.ADMIN)
async def approve_slice_slot(tx: Transaction, id: str, gpu_id: str, body: SlotApproval) -> SliceSlots:
    """The GPU is then sold for slices too, with just the parts that are named."""
    await slice_slots.approve(tx, node_id := await nodes.find_id(tx, id), gpu_id, body)
    return await slice_slots.of_node(tx, node_id)


@admin.change("DELETE", "admin/nodes/{id}/slice-slots/{gpu_id}", "slot.withdraw", access=Access.ADMIN)
async def withdraw_slice_slot(tx: Transaction, id: str, gpu_id: str) -> SliceSlots:
    await slice_slots.withdraw(tx, node_id := await nodes.find_id(tx, id), gpu_id)
    return await slice_slots.of_node(tx, node_id)


@admin.get("admin/rollouts")
async def list_rollouts(db: Reader, paging: Paging) -> Page[Rollout]:
    """Newest first."""
    return await rollouts.list_rollouts(db, paging)


@admin.change("POST", "admin/rollouts", "rollout.create", 202, access=Access.ADMIN)
async def create_rollout(tx: Transaction, body: NewRollout) -> Rollout:
    """Update agents to this server's version. Workloads keep running."""
    return await rollouts.get(tx, await rollouts.begin(tx, body))


@admin.get("admin/rollouts/{id}")
async def get_rollout(db: Reader, id: str) -> Rollout:
    return await rollouts.get(db, id)


@admin.change("POST", "admin/rollouts/{id}/rollback", "rollout.rollback", 202, access=Access.ADMIN)
async def roll_back_rollout(tx: Transaction, id: str) -> Rollout:
    """Stop it, and put each node that it reached back on the version that it had."""
    await rollouts.roll_back(tx, (await rollouts.get(tx, id)).id, "An admin asked for it.")
    return await rollouts.get(tx, id)
