from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from gpuaas.server.allocations import admission, lifecycle, output, states, views
from gpuaas.server.kit.access import Access, Caller, require
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.wire.requests import AllocationRequest, ForceRelease
from gpuaas.wire.resources import Allocation, Availability, Page

catalog = Routes("catalog", Access.VIEWER)
api = Routes("allocations", Access.VIEWER)
admin = Routes("allocations", Access.OPS)
Timeout = Annotated[float, Query(ge=0, le=600)]


@catalog.get("availability")
async def list_availability(db: Reader, caller: Caller, paging: Paging) -> Page[Availability]:
    return await views.availability(db, paging, caller.org_id)


@api.change("POST", "allocations", "allocation.create", 202, access=Access.MEMBER)
async def create_allocation(tx: Transaction, caller: Caller, body: AllocationRequest) -> Allocation:
    """With a `command`, it releases itself when that exits. Without `queue`, no capacity is a 409."""
    return await views.get(tx, await admission.admit(tx, caller, body), caller.project_id)


@api.get("allocations")
async def list_allocations(
    db: Reader, caller: Caller, paging: Paging, status: str | None = None
) -> Page[Allocation]:
    """Newest first. `status` takes one state, or several separated by commas."""
    return await views.list_allocations(db, paging, caller.project_id, status)


@api.get("allocations/{id}")
async def get_allocation(
    db: Reader, caller: Caller, id: str, wait: views.Milestone | None = None, timeout: Timeout = 30
) -> Allocation:
    """By id or name. With `wait`, answers once that state or a later one is reached, or after `timeout`."""
    if wait:
        return await views.wait_for(db, id, caller.project_id, wait, timeout)
    return await views.get(db, id, caller.project_id)


@api.get("allocations/{id}/logs", "text/plain")
async def get_logs(
    db: Reader,
    caller: Caller,
    id: str,
    offset: Annotated[int, Query(ge=0, le=2**62)] = 0,
    timeout: Timeout = 0,
) -> Response:
    """The command's stdout and stderr from byte `offset`, waiting up to `timeout` for there to be any.

    To follow, ask again from the header `X-Log-End` until `X-Log-Complete` is `true`.
    """
    allocation = await views.get(db, id, caller.project_id)
    extent = await output.extent(db, allocation.id, offset, timeout)
    headers = {
        "X-Log-End": str(extent.end),
        "X-Log-Complete": str(extent.complete).lower(),
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(output.read(db, extent, offset), headers=headers, media_type="text/plain")


@api.change("POST", "allocations/{id}/release", "allocation.release", 202, access=Access.MEMBER)
async def release_allocation(tx: Transaction, caller: Caller, id: str) -> Allocation:
    """Charging stops now. The command gets SIGTERM, and ten seconds to end. Another's needs the role admin."""
    allocation = await states.lock(tx, (await views.get(tx, id, caller.project_id)).id)
    if allocation.principal_id != caller.principal_id:
        require(caller, Access.MANAGER, "allocations:write")
    await lifecycle.release(tx, allocation, "release_requested", "It was released on request.")
    return await views.get(tx, allocation.id, caller.project_id)


@admin.get("admin/allocations")
async def list_all_allocations(db: Reader, paging: Paging, status: str | None = None) -> Page[Allocation]:
    return await views.list_allocations(db, paging, None, status)


@admin.get("admin/allocations/{id}")
async def get_any_allocation(db: Reader, id: str) -> Allocation:
    return await views.get(db, id, None)


@admin.change("POST", "admin/allocations/{id}/force-release", "allocation.force_release", 202)
async def force_release_allocation(tx: Transaction, id: str, body: ForceRelease) -> Allocation:
    """In any project. Its owner sees the reason."""
    allocation = await states.lock(tx, (await views.get(tx, id, None)).id)
    await lifecycle.force_release(tx, allocation, "force_released", body.reason)
    return await views.get(tx, allocation.id, None)
