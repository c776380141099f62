"""What the API answers with for bookings, quotes and groups."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

from gpuaas.wire.resources import Allocation


@dataclass(frozen=True, kw_only=True)
class Occurrence:
    """`reason_code` says why it was cancelled or, until then, that some of its GPUs cannot be supplied."""

    id: str
    status: str
    start: datetime
    end: datetime
    price: Decimal
    cost: Decimal
    """What has been charged."""
    cancellation_fee: Decimal | None
    """What cancelling now would cost, besides the time used."""
    node_ids: list[str]
    """They may change until it starts."""
    reason_code: str | None
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class Reservation:
    """`gpus` is for all its nodes together, and `price` for all its occurrences."""

    id: str
    name: str
    status: str
    project_id: str
    project_name: str
    created_by: str
    created_by_name: str
    sku: str
    gpus: int
    nodes: int
    start: datetime
    end: datetime
    """These two are those of the current or next occurrence, or else of the last."""
    time_zone: str | None
    repeat: str | None
    labels: dict[str, str]
    hourly_price: Decimal
    price: Decimal
    cost: Decimal
    currency: str
    cancellation_notice: int
    late_refund_percent: int
    created_at: datetime
    occurrences: list[Occurrence]


@dataclass(frozen=True, kw_only=True)
class Period:
    start: datetime
    end: datetime


@dataclass(frozen=True, kw_only=True)
class Clash(Period):
    reasons: dict[str, int]
    alternatives: list[Period]
    """The nearest times of the same length that fit. Only the first few clashes have them."""


@dataclass(frozen=True, kw_only=True)
class Quote:
    """It holds nothing. `available` is whether it would start now or, for a booking, be confirmed."""

    sku: str
    gpus: int
    nodes: int
    hourly_price: Decimal
    price: Decimal | None
    """Null for work without a duration."""
    currency: str
    available: bool
    reason_code: str | None = None
    reason: str | None = None
    blocked_by: dict[str, int] = field(default_factory=dict)
    expected_start: datetime | None = None
    ends_at: datetime | None = None
    """For work without a duration that would start now, and be cut short."""
    occurrences: list[Period] = field(default_factory=list)
    clashes: list[Clash] = field(default_factory=list)
    cancellation_notice: int | None = None
    late_refund_percent: int | None = None


@dataclass(frozen=True, kw_only=True)
class FreeSpan(Period):
    free_gpus: int
    most_on_one_node: int


@dataclass(frozen=True, kw_only=True)
class FreeTime:
    """What no claim holds throughout each step. It says nothing of who holds the rest."""

    sku: str
    total_gpus: int
    steps: list[FreeSpan]


@dataclass(frozen=True, kw_only=True)
class AllocationGroup:
    """`status` is that of the member that is least far along, or `failed` if one could not start."""

    id: str
    name: str
    status: str
    project_id: str
    sku: str
    nodes: int
    gpus: int
    cost: Decimal
    currency: str
    members: list[Allocation]


@dataclass(frozen=True, kw_only=True)
class MaintenanceWindow:
    id: str
    node_id: str
    node_name: str
    start: datetime
    end: datetime
    reason: str


@dataclass(frozen=True, kw_only=True)
class CalendarFeed:
    id: str
    project_id: str
    created_by: str
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class NewCalendarFeed(CalendarFeed):
    """The only time that its link is shown. The path is on the server's own address."""

    path: str


@dataclass(frozen=True, kw_only=True)
class Standing:
    """A project that has work waiting. Use is in decayed GPU-hours."""

    project_id: str
    project: str
    org_id: str
    org: str
    waiting: int
    tier: int
    org_weight: int
    project_weight: int
    org_use: float
    project_use: float


@dataclass(frozen=True, kw_only=True)
class PastJob:
    """One that ran, as `gpuaas replay` reads it."""

    id: str
    arrived_at: datetime
    started_at: datetime
    seconds: float
    duration: int | None
    sku: str
    gpus: int
    nodes: int
    priority: int
    org_id: str
    project_id: str
    hourly_rate: Decimal
