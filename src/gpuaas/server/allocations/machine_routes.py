from gpuaas.server.allocations import blocked, slices, views
from gpuaas.server.allocations.routes import own
from gpuaas.server.fleet import nodes
from gpuaas.server.fleet import views as node_views
from gpuaas.server.kit.access import Access, Caller, require
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.server.storage import snapshots, vm_images
from gpuaas.wire.fleet_requests import NewSnapshot, Resizing, VmImageSource, Vouching
from gpuaas.wire.requests import Name
from gpuaas.wire.resources import Allocation, NodeDetail, Page
from gpuaas.wire.slices import Snapshot, VmImage

catalog = Routes("catalog", Access.VIEWER)
api = Routes("allocations", Access.MEMBER)
admin = Routes("fleet", Access.ADMIN)
ROUTES = [catalog, api, admin]


@catalog.get("vm-images")
async def list_vm_images(db: Reader, paging: Paging) -> Page[VmImage]:
    return await vm_images.list_images(db, paging, with_urls=False)


@api.change("POST", "allocations/{id}/snapshots", "snapshot.create", 202)
async def create_snapshot(
    tx: Transaction, caller: Caller, id: str, body: NewSnapshot | None = None
) -> Snapshot:
    """Copy a slice's root disk while it runs. Any member of the project can start a clone of it."""
    allocation = own(caller, await views.get(tx, id, caller.project_id))
    return await get_snapshot(
        tx, caller, await slices.take_snapshot(tx, caller, allocation.id, body.name if body else None)
    )


@api.change("POST", "allocations/{id}/resize", "allocation.resize", 202)
async def resize_allocation(tx: Transaction, caller: Caller, id: str, body: Resizing) -> Allocation:
    """Restart a slice on its node with another number of GPUs. It keeps its root disk. The restart is not charged."""
    allocation = own(caller, await views.get(tx, id, caller.project_id))
    await slices.resize(tx, caller, allocation.id, body.gpus)
    return await views.get(tx, allocation.id, caller.project_id)


@api.get("snapshots", access=Access.VIEWER)
async def list_snapshots(db: Reader, caller: Caller, paging: Paging) -> Page[Snapshot]:
    """Newest first."""
    return await snapshots.list_snapshots(db, paging, caller.project_id)


@api.get("snapshots/{id}", access=Access.VIEWER)
async def get_snapshot(db: Reader, caller: Caller, id: str) -> Snapshot:
    """By id or name."""
    return snapshots.present(await snapshots.find(db, caller.project_id, id))


@api.change("DELETE", "snapshots/{id}", "snapshot.delete", 204)
async def delete_snapshot(tx: Transaction, caller: Caller, id: str) -> None:
    """Its clones keep their disks. Another's needs the role admin."""
    found = await get_snapshot(tx, caller, id)
    if found.created_by != caller.principal_id:
        require(caller, Access.MANAGER, "allocations:write")
    if name := await views.about_to_use_snapshot(tx, caller.project_id, found.id):
        raise Conflict("snapshot_in_use", f"{name} is about to start from it. Wait for that, or release it.")
    await snapshots.delete(tx, found.id)


@admin.get("admin/vm-images", access=Access.OPS)
async def list_all_vm_images(db: Reader, paging: Paging) -> Page[VmImage]:
    return await vm_images.list_images(db, paging, with_urls=True)


@admin.change("PUT", "admin/vm-images/{name}", "vm_image.set")
async def set_vm_image(tx: Transaction, name: Name, body: VmImageSource) -> VmImage:
    """Adds it, or replaces it. Each node fetches it when a slice first needs it, and checks its sum."""
    return await vm_images.put(tx, name, body)


@admin.change("DELETE", "admin/vm-images/{name}", "vm_image.delete", 204)
async def delete_vm_image(tx: Transaction, name: str) -> None:
    await vm_images.delete(tx, name)


@admin.change("POST", "admin/nodes/{id}/unblock", "node.unblock", 202)
async def unblock_node(tx: Transaction, id: str, body: Vouching) -> NodeDetail:
    """Vouch for slots that are `cleanup_blocked`. The node tries once more, and then frees them whatever is left."""
    await blocked.vouch(tx, node_id := await nodes.find_id(tx, id), body.gpu_id)
    return await node_views.get_node(tx, node_id)
