"""The org that an admin's request gives money to, or takes it from. Its running work is posted first."""

from typing import Annotated

from fastapi import Depends, Request

from gpuaas.server.billing import meters
from gpuaas.server.identity import tenancy, users


async def _org(request: Request, id: str) -> str:
    org = await tenancy.get_org(request.app.state.db, id, None)
    await meters.settle_sources(request.app.state.db, org.id)
    return org.id


async def _personal_org(request: Request, id: str) -> str:
    return await _org(request, await users.personal_org_id(request.app.state.db, id))


async def _org_for_grant(request: Request, id: str) -> str:
    db = request.app.state.db
    await meters.post_running(db, db.now(), org_id := (await tenancy.get_org(db, id, None)).id)
    return org_id


GranteeId = Annotated[str, Depends(_org_for_grant)]
OrgId = Annotated[str, Depends(_org)]
PersonalOrgId = Annotated[str, Depends(_personal_org)]
