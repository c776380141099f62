"""Whose turn it is: the org that has used least for its weight, and within it the project that has.

Use is counted in GPU-seconds, and halves every half-life.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_ADVANCE_SECONDS = 600
"""What runs now counts this far ahead, so that GPUs which come free together are shared out too."""


class Usage(NamedTuple):
    seconds: float = 0
    running: int = 0
    at: float = 0

    def by(self, now: float, half_life: float) -> "Usage":
        lifetime = half_life / math.log(2)
        kept = math.exp(-max(0, now - self.at) / lifetime)
        return Usage(self.seconds * kept + self.running * lifetime * (1 - kept), self.running, now)


class Tenant(NamedTuple):
    project_id: str
    org_id: str
    first_in_line: int
    """Between equals, the earlier request goes first."""
    tier: int = 0
    org_weight: int = 1
    project_weight: int = 1


class Standings:
    def __init__(self, tenants: Iterable[Tenant], usage: Mapping[str, Usage]) -> None:
        """`usage` is by the id of an org or a project, as of now."""
        self.tenants = {tenant.project_id: tenant for tenant in tenants}
        usage = usage if self.tenants else {}
        self.used = {owner: each.seconds + each.running * _ADVANCE_SECONDS for owner, each in usage.items()}
        self._order: list[str] | None = None

    def order(self) -> list[str]:
        """Of projects."""
        if self._order is None:
            self._order = [tenant.project_id for tenant in sorted(self.tenants.values(), key=self._key)]
        return self._order

    def started(self, project_id: str, units: int) -> None:
        self._order = None
        for owner in {project_id, self.tenants[project_id].org_id}:
            self.used[owner] = self.used.get(owner, 0) + units * _ADVANCE_SECONDS

    def _key(self, tenant: Tenant) -> tuple[float, ...]:
        return (
            -tenant.tier,
            self.used.get(tenant.org_id, 0) / tenant.org_weight,
            self.used.get(tenant.project_id, 0) / tenant.project_weight,
            tenant.first_in_line,
        )
