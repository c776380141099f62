"""What any user can do, besides allocations and identity."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from gpuaas.sdk._transport import Area, Transport, given, path
from gpuaas.wire import resources as r


class Policies(Area):
    def list(self) -> Iterator[r.EffectivePolicy]:
        """What holds in the current project, and where each value comes from."""
        return self._http.items(r.EffectivePolicy, "policies")

    def tighten(self, key: str, value: Any, *, level: str = "project") -> r.EffectivePolicy:
        """`level` is `project` or `org`."""
        return self._http.change(
            r.EffectivePolicy, "PUT", path("policies", key), {"value": value, "level": level}
        )

    def unset(self, key: str, *, level: str = "project") -> r.EffectivePolicy:
        return self._http.change(r.EffectivePolicy, "DELETE", path("policies", key), level=level)


class AuditLogs(Area):
    def __init__(self, http: Transport, route: str) -> None:
        super().__init__(http)
        self._route = route

    def __call__(
        self,
        *,
        action: str | None = None,
        actor: str | None = None,
        actor_id: str | None = None,
        target_id: str | None = None,
        project_id: str | None = None,
        outcome: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[r.AuditEntry]:
        """Newest first. `action` may be an area, such as `node`; `actor` a name; `outcome` is `done` or `refused`."""
        who = given(actor=actor, actor_id=actor_id, target_id=target_id, project_id=project_id)
        return self._http.items(
            r.AuditEntry, self._route, action=action, outcome=outcome, since=since, until=until, **who
        )


class Catalog(Area):
    def skus(self) -> Iterator[r.Sku]:
        return self._http.items(r.Sku, "skus")

    def sku(self, name: str) -> r.Sku:
        return self._http.get(r.Sku, path("skus", name))

    def availability(self) -> Iterator[r.Availability]:
        return self._http.items(r.Availability, "availability")

    def nodes(self) -> Iterator[r.Node]:
        return self._http.items(r.Node, "nodes")
