from gpuaas.server.kit.access import Access, Caller
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.server.storage import host_mounts, site_users
from gpuaas.wire.requests import Name
from gpuaas.wire.resources import Page
from gpuaas.wire.volume_requests import HostMountSettings, SiteUserSettings
from gpuaas.wire.volumes import HostMount, HostMountDetail, SiteUser

api = Routes("volumes", Access.VIEWER)
admin = Routes("site", Access.ADMIN)


@api.get("host-mounts")
async def list_host_mounts(db: Reader, caller: Caller, paging: Paging) -> Page[HostMount]:
    """The site's folders that this project's workloads see."""
    page = await host_mounts.list_all(db, paging, caller.project_id)
    items = [HostMount(id=m.id, name=m.name, path=m.path, node_labels=m.node_labels) for m in page.items]
    return Page(items=items, next_cursor=page.next_cursor)


@admin.get("admin/host-mounts", access=Access.OPS)
async def list_all_host_mounts(db: Reader, paging: Paging) -> Page[HostMountDetail]:
    return await host_mounts.list_all(db, paging, None)


@admin.change("PUT", "admin/host-mounts/{name}", "host_mount.publish")
async def publish_host_mount(tx: Transaction, name: Name, body: HostMountSettings) -> HostMountDetail:
    """Adds it, or replaces it. Workloads that run already keep what they have."""
    return await host_mounts.publish(tx, name, body)


@admin.change("DELETE", "admin/host-mounts/{name}", "host_mount.withdraw", 204)
async def withdraw_host_mount(tx: Transaction, name: str) -> None:
    await host_mounts.withdraw(tx, name)


@admin.get("admin/site-users", access=Access.OPS)
async def list_site_users(db: Reader, paging: Paging) -> Page[SiteUser]:
    return await site_users.list_all(db, paging)


@admin.change("PUT", "admin/site-users/{id}", "site_user.map")
async def map_site_user(tx: Transaction, id: str, body: SiteUserSettings) -> SiteUser:
    """The allocations that the user asks for from now on run as this account."""
    return await site_users.map_user(tx, id, body)


@admin.change("DELETE", "admin/site-users/{id}", "site_user.unmap", 204)
async def unmap_site_user(tx: Transaction, id: str) -> None:
    """Workloads that run already go on as the account."""
    await site_users.unmap_user(tx, id)
