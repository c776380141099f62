"""How many GPUs a project, and its org, may hold at once. Preemptible work holds none."""

from typing import NamedTuple

from gpuaas.server.kit.db import Reader
from gpuaas.server.kit.errors import Conflict
from gpuaas.server.policy import keys, values


class Quota(NamedTuple):
    policy: str
    limit: int
    org_id: str
    project_id: str | None

    def refusal(self, when: str = "at once") -> Conflict:
        return Conflict(
            "quota_exceeded",
            f"The {'project' if self.project_id else 'org'} may hold {self.limit} GPUs {when} ({self.policy}). "
            "Ask for fewer, or ask an admin to raise the limit.",
            policy=self.policy,
            limit=self.limit,
        )


async def of(db: Reader, org_id: str, project_id: str) -> list[Quota]:
    policies = await values.current(db)
    return [
        Quota(key.name, limit, org_id, scope)
        for key, scope in ((keys.PROJECT_GPUS, project_id), (keys.ORG_GPUS, None))
        if (limit := policies.get(key, org_id, scope)) is not None
    ]


async def in_use(db: Reader, quota: Quota) -> int:
    """By running work, and by bookings that have started."""
    count: int = await db.value(
        """SELECT count(*) FROM claims c JOIN claim_slots s ON s.claim_id = c.id JOIN projects p ON p.id = c.project_id
           WHERE c.live AND c.units > 0 AND p.org_id = $1 AND p.id = coalesce($2, p.id)""",
        *(quota.org_id, quota.project_id),
    )
    return count
