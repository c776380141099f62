"""Policy, as a tenant and as the operator see it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class EffectivePolicy:
    """`source` is `default`, `global`, `org` or `project`. `set_by` is `operator` or `tenant`."""

    key: str
    value: Any
    source: str
    set_by: str | None
    tenant_can_tighten: bool
    enforced: bool
    description: str


@dataclass(frozen=True, kw_only=True)
class PolicyOverride:
    org_id: str | None
    project_id: str | None
    by_tenant: bool
    value: Any


@dataclass(frozen=True, kw_only=True)
class Policy:
    """`value` holds wherever no override does. `enforced` is false for a key that nothing reads yet."""

    key: str
    value: Any
    default: Any
    allowed: str
    enforced: bool
    description: str
    overrides: list[PolicyOverride]
