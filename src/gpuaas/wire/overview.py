"""What the API answers with for an operator's view of the whole cloud."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Literal

from gpuaas.wire.resources import Availability


@dataclass(frozen=True, kw_only=True)
class Hour:
    """`gpu_hours` is what allocations ran for. `revenue` also has bookings, volumes and fees."""

    start: datetime
    gpu_hours: float
    revenue: Decimal


@dataclass(frozen=True, kw_only=True)
class Alert:
    """Something that an operator must act on. The message says how."""

    kind: str
    severity: Literal["warning", "critical"]
    message: str
    resource_type: str
    resource_id: str


@dataclass(frozen=True, kw_only=True)
class Overview:
    """`nodes`, `slots` and `allocations` count by status. What is retired or has ended is left out."""

    nodes: dict[str, int]
    slots: dict[str, int]
    allocations: dict[str, int]
    total_gpus: int
    used_gpus: int
    """Physical GPUs. One that is cut is used while any of its parts is."""
    waiting: int
    longest_wait_seconds: int | None
    """Work that waits for its booking to start is not counted here."""
    currency: str
    hourly_revenue: Decimal
    revenue_last_day: Decimal
    revenue_this_month: Decimal
    skus: list[Availability]
    hours: list[Hour]
    """24, oldest first. The last is the one under way."""
    alerts: list[Alert]
    more_alerts: int


@dataclass(frozen=True, kw_only=True)
class FleetSlot:
    unit_id: str
    status: str
    allocation_id: str | None
    allocation_name: str | None


@dataclass(frozen=True, kw_only=True)
class FleetNode:
    id: str
    name: str
    status: str
    region: str
    simulated: bool
    fake_gpus: bool
    slots: list[FleetSlot]


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A hold on a node's slots, clean-up time included. `kind` is `allocation`, `reservation` or `maintenance`."""

    id: str
    node_id: str
    node_name: str
    kind: str
    resource_id: str
    name: str
    project_name: str | None
    start: datetime
    end: datetime | None
    unit_ids: list[str]
