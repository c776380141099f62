from functools import partial

from fastapi import Response

from gpuaas.server.kit import audit, events, exports
from gpuaas.server.kit.access import Access, Caller, Role
from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.paging import Paging
from gpuaas.server.kit.routing import Routes
from gpuaas.wire.resources import AuditEntry, Event, Page

api = Routes("audit", Access.MANAGER)
admin = Routes("records", Access.ADMIN)


@api.get("audit-logs")
async def list_project_audit_logs(
    db: Reader, caller: Caller, paging: Paging, chosen: audit.Filtering
) -> Page[AuditEntry]:
    """What was done in the current project and, for the org's admins, in its org. Newest first."""
    org_id = caller.org_id if caller.org_role in (Role.ADMIN, Role.OWNER) else None
    return await audit.read(db, paging, chosen.within(caller.project_id, org_id))


@admin.get("admin/audit-logs")
async def list_audit_logs(db: Reader, paging: Paging, chosen: audit.Filtering) -> Page[AuditEntry]:
    """Newest first. `action` is a whole one, such as `node.drain`, or an area, such as `node`."""
    return await audit.read(db, paging, chosen)


@admin.get("admin/audit-logs/export", "text/csv")
async def export_audit_logs(db: Reader, chosen: audit.Filtering) -> Response:
    return exports.as_csv(AuditEntry, partial(audit.read, db, chosen=chosen))


@admin.get("admin/events", access=Access.OPS)
async def list_events(db: Reader, paging: Paging) -> Page[Event]:
    """Oldest first."""
    return await events.read(db, paging)
