"""What the API answers with about an allocation's use of CPUs, memory and GPUs. What was not measured is null."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, kw_only=True)
class GpuSample:
    id: str
    utilization_percent: float | None
    memory_used_mib: int | None


@dataclass(frozen=True, kw_only=True)
class MetricSample:
    """Where it stands for several measurements, loads are their mean and memory is their peak."""

    at: datetime
    cpu_millis: int | None
    memory_mib: int | None
    gpus: list[GpuSample]


@dataclass(frozen=True, kw_only=True)
class AllocationMetrics:
    """`step` is the seconds between samples, which are oldest first. `cpu_millis` and `memory_mib` are its limits."""

    allocation_id: str
    step: int
    cpu_millis: int
    memory_mib: int
    samples: list[MetricSample]
