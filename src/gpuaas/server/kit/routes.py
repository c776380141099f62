from gpuaas.server.kit import audit, events
from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Access, Routes
from gpuaas.wire.resources import AuditEntry, Event, Page

admin = Routes("records", Access.ADMIN)


@admin.get("admin/audit-logs")
async def list_audit_logs(
    db: Reader, paging: Paging, action: str | None = None, target_id: str | None = None
) -> Page[AuditEntry]:
    """Newest first."""
    return await audit.read(db, paging, action, target_id)


@admin.get("admin/events")
async def list_events(db: Reader, paging: Paging) -> Page[Event]:
    """Oldest first."""
    return await events.read(db, paging)
