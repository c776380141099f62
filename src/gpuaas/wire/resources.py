"""What the API answers with.

Plain dataclasses, so that the CLI starts without pydantic. States are strings, because later releases add more.
"""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Page(Generic[T]):
    items: list[T]
    next_cursor: str | None


@dataclass(frozen=True, kw_only=True)
class ErrorBody:
    code: str
    message: str
    correlation_id: str
    details: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class User:
    id: str
    username: str
    email: str | None
    role: str
    disabled: bool
    personal_org_id: str | None
    default_project_id: str | None
    created_at: datetime
    has_password: bool = False


@dataclass(frozen=True, kw_only=True)
class Session:
    access_token: str
    token_type: str
    expires_at: datetime
    refresh_token: str
    refresh_expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class SignInMethods:
    password: bool
    oidc: bool


@dataclass(frozen=True, kw_only=True)
class SignOnStart:
    authorization_url: str
    state: str


@dataclass(frozen=True, kw_only=True)
class DeviceSignOn:
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: int
    interval: int


@dataclass(frozen=True, kw_only=True)
class ProviderKeys:
    issuer: str
    key_ids: list[str]


@dataclass(frozen=True, kw_only=True)
class Token:
    id: str
    name: str
    scopes: list[str] | None
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True, kw_only=True)
class NewToken(Token):
    """The only time that the secret is shown."""

    token: str


@dataclass(frozen=True, kw_only=True)
class Org:
    id: str
    name: str
    personal: bool
    role: str | None
    """The caller's in the whole org."""
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Project:
    id: str
    org_id: str
    org_name: str
    name: str
    role: str | None
    """The caller's, whether given there or in its org."""
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class Member:
    """Without a project, the role holds in all of the org's."""

    user_id: str
    username: str
    org_id: str
    project_id: str | None
    role: str
    from_groups: bool


@dataclass(frozen=True, kw_only=True)
class Invitation:
    id: str
    org_id: str
    project_id: str | None
    role: str
    note: str
    invited_by: str
    created_at: datetime
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class NewInvitation(Invitation):
    token: str


@dataclass(frozen=True, kw_only=True)
class GroupMapping:
    id: str
    group: str
    org_id: str
    project_id: str | None
    role: str


@dataclass(frozen=True, kw_only=True)
class ServiceAccount:
    id: str
    project_id: str
    name: str
    role: str
    created_at: datetime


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


@dataclass(frozen=True, kw_only=True)
class Sku:
    """The price, CPUs and memory are for each GPU or, where the GPU count is 0, for the allocation."""

    name: str
    description: str
    shape: str
    gpu_counts: list[int]
    cpu_millis: int
    memory_mib: int
    hourly_price: Decimal
    currency: str
    node_labels: dict[str, str]
    org_ids: list[str]
    enabled: bool
    simulated: bool
    fake_gpus: bool
    slot_kind: str = "whole"
    """`whole`, `mig` or `shared`. For the last two, a GPU here means one such part of a GPU."""
    slot_profile: str = ""
    isolated: bool = True
    """False for time-shares: other tenants use the same GPU and its memory."""
    gpu_memory_mib: int | None = None
    """The least that one of its slots has. A time-share's is its even part, which nothing enforces."""


@dataclass(frozen=True, kw_only=True)
class Availability:
    sku: str
    nodes: int
    total_gpus: int
    free_gpus: int
    waiting: int
    simulated: bool
    fake_gpus: bool
    slot_kind: str = "whole"
    """`whole`, `mig` or `shared`. For the last two, the counts are of such parts."""
    slot_profile: str = ""
    isolated: bool = True
    """False for time-shares: other tenants use the same GPU and its memory."""


@dataclass(frozen=True, kw_only=True)
class Slot:
    id: str
    gpu_id: str
    kind: str
    status: str
    model: str | None
    memory_mib: int | None
    numa_node: int | None
    pci_address: str | None
    health_reasons: list[str]
    unit_id: str = ""
    """Its name in an allocation's `gpu_ids`."""
    profile: str = ""
    mig_uuid: str | None = None
    isolated: bool = True


@dataclass(frozen=True, kw_only=True)
class NodeGpu:
    """The layout that was ordered or, without an order, the one that the card has."""

    gpu_id: str
    kind: str
    profiles: list[str]
    shares: int | None
    status: str
    """`ready`, `recutting`, `recut_failed`, `layout_lost` or `missing`."""
    error: str | None


@dataclass(frozen=True, kw_only=True)
class NodeFence:
    name: str
    enforced: bool
    detail: str


@dataclass(frozen=True, kw_only=True)
class Node:
    id: str
    name: str
    status: str
    region: str
    labels: dict[str, str]
    cpus: int
    memory_mib: int
    total_gpus: int
    free_gpus: int
    gpu_models: list[str]
    simulated: bool
    fake_gpus: bool
    missing_fences: list[str]
    max_duration: int | None = None
    bookings_only: bool = False
    total_parts: int = 0
    """MIG instances and time-shares. A GPU that is cut counts in `total_gpus`, and never in `free_gpus`."""
    free_parts: int = 0


@dataclass(frozen=True, kw_only=True)
class NodeDetail(Node):
    """What an admin sees. `stale_inventory` maps a GPU vendor to why its tool gave no answer."""

    provider: str
    org_ids: list[str]
    disk_mib: int
    agent_version: str | None
    last_seen_at: datetime | None
    clock_skew_seconds: int | None = None
    warnings: list[str] = field(default_factory=list)
    group_address: str | None = None
    certificate_expires_at: datetime | None
    stale_inventory: dict[str, str]
    fences: list[NodeFence]
    slots: list[Slot]
    gpus: list[NodeGpu] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class NodeInvitation(NodeDetail):
    """A node with the one-time token that its agent joins with."""

    join_token: str
    join_token_expires_at: datetime
    agent_address: str


@dataclass(frozen=True, kw_only=True)
class Allocation:
    """`started_at` to `ended_at` is the time charged. `cost` grows each billing window until the end."""

    id: str
    name: str
    status: str
    project_id: str
    project_name: str
    created_by: str
    created_by_name: str
    sku: str
    gpus: int
    cpu_millis: int
    memory_mib: int
    command: list[str] | None
    duration: int | None
    volumes: dict[str, str] = field(default_factory=dict)
    """Each path, with the name of the volume that is mounted there."""
    site_user: str | None = None
    """The site's account that it runs as, if its creator is mapped to one."""
    labels: dict[str, str] = field(default_factory=dict)
    node_id: str | None
    node_name: str | None
    gpu_ids: list[str]
    simulated: bool
    fake_gpus: bool
    isolated: bool = True
    """False on a time-share: other tenants use the same GPU and its memory."""
    exit_code: int | None
    hourly_price: Decimal
    cost: Decimal
    currency: str
    created_at: datetime
    started_at: datetime | None
    ends_at: datetime | None
    ended_at: datetime | None
    files_kept_until: datetime | None = None
    """Set while the home that it left can be fetched."""
    priority: int = 0
    preemptible: bool = False
    requeue: bool = False
    attempts: int = 0
    """How often it has been given a node."""
    reservation_id: str | None = None
    occurrence_id: str | None = None
    group_id: str | None = None
    rank: int | None = None
    idle_ends_at: datetime | None = None
    """Set once it has been warned: when it is reclaimed if it stays idle."""
    blocked_by: dict[str, int] = field(default_factory=dict)
    """While it waits: how many nodes refuse it for each reason."""
    expected_start: datetime | None = None
    """While it waits, unless work without a time limit is in its way."""
    expected_cost: Decimal | None = None
    """While it waits: the cost of its whole duration, if it has one."""
    reason_code: str | None
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class Balance:
    balance: Decimal
    held: Decimal
    available: Decimal
    currency: str


@dataclass(frozen=True, kw_only=True)
class Usage:
    """One meter. `seconds` is a decimal, because time is charged to the microsecond."""

    id: str
    project_id: str
    principal_id: str
    resource_type: str
    resource_id: str
    resource_name: str
    sku: str
    quantity: int
    hourly_rate: Decimal
    started_at: datetime
    ended_at: datetime | None
    seconds: Decimal
    cost: Decimal
    currency: str


@dataclass(frozen=True, kw_only=True)
class LedgerEntry:
    """The org's side of a ledger transaction: credit is positive, and a charge negative."""

    id: str
    org_id: str
    project_id: str | None
    kind: str
    amount: Decimal
    currency: str
    description: str
    resource_id: str | None
    corrects_id: str | None
    created_at: datetime
    details: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    id: str
    created_at: datetime
    actor_id: str | None
    actor_name: str | None
    address: str | None
    action: str
    outcome: str
    target_id: str | None
    project_id: str | None
    org_id: str | None
    """Only for what concerns an org as a whole."""
    correlation_id: str
    details: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Event:
    """A CloudEvent, version 1.0."""

    specversion: str
    id: str
    source: str
    type: str
    subject: str
    time: datetime
    correlationid: str
    data: dict[str, Any]
