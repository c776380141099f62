"""Work that was asked for."""

from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal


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
    image: str | None = None
    """In full, with its registry and its tag or digest."""
    image_digest: str | None = None
    """Of the image that ran."""
    entrypoint: bool = False
    shape: str = "container"
    vm_image: str | None = None
    disk_mib: int | None = None
    """These two are for a slice."""
    phase: str | None = None
    """While a slice starts: `checks`, `vfio_bind`, `image`, `cloud_init`, `disk`, `boot` or `readiness`."""
    pulled_bytes: int | None = None
    """While its node pulls the image: how much has come. That time is not charged."""
    degraded: str | None = None
    """While it runs: why it cannot use its GPUs, as checked from inside or by the node."""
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
