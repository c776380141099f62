"""What the API answers with about the health of GPUs and of agents. What was not measured is null."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class GpuMeasurement:
    """Where it stands for several, use and power are their mean, and the rest their peak."""

    at: datetime
    utilization_percent: float | None
    memory_used_mib: int | None
    temperature_celsius: float | None
    power_watts: float | None
    ecc_corrected: int | None
    ecc_uncorrected: int | None


@dataclass(frozen=True, kw_only=True)
class GpuSeries:
    gpu_id: str
    samples: list[GpuMeasurement]


@dataclass(frozen=True, kw_only=True)
class NodeMetrics:
    """`step` is the seconds between samples, which are oldest first."""

    node_id: str
    step: int
    gpus: list[GpuSeries]


@dataclass(frozen=True, kw_only=True)
class NodeHealth:
    id: str
    name: str
    status: str
    agent_version: str | None
    version_drift: bool
    gpus: int
    gpus_out_of_service: int
    hottest_celsius: float | None
    power_watts: float | None
    """These two are of the last five minutes."""
    problems: list[str]


@dataclass(frozen=True, kw_only=True)
class XidRule:
    code: int
    meaning: str | None
    action: str
    quarantines: bool
    changed: bool
    """By the policy `health.xid_actions`."""


@dataclass(frozen=True, kw_only=True)
class RolloutNode:
    node_id: str
    name: str
    status: str
    """`pending`, `updating`, `updated`, `skipped`, `failed`, `reverting` or `reverted`."""
    wave: int | None
    from_version: str | None
    error: str | None


@dataclass(frozen=True, kw_only=True)
class Rollout:
    id: str
    version: str
    status: str
    """`running`, `done` or `rolled_back`."""
    wave_size: int
    soak: int
    reason: str | None
    created_at: datetime
    nodes: list[RolloutNode]
