from dataclasses import dataclass

from gpuaas.server.identity import members
from gpuaas.server.kit.access import Role
from gpuaas.server.kit.db import Reader
from gpuaas.wire.resources import Event


@dataclass(frozen=True)
class Words:
    type: str
    title: str
    text: str
    user_ids: list[str]


async def managers(db: Reader, event: Event) -> list[str]:
    return await members.users_of(db, event.data["org_id"], event.data["project_id"], at_least=Role.ADMIN)
