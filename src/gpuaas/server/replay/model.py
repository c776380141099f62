"""What is replayed, and on what. Times are seconds, from any origin."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import Literal

Policy = Literal["fair", "backfill", "fifo"]

MOST_JOBS = 200_000
MOST_NODES = 2_000
MOST_GPUS_PER_NODE = 64
MOST_SETUPS = 9
MOST_HOURLY_RATE = Decimal(1_000_000)


class Skip(StrEnum):
    NO_GPUS = "no_gpus"
    NEVER_SCHEDULED = "never_scheduled"
    TOO_LARGE = "too_large"
    UNEVEN = "not_whole_nodes"
    TOTALS = "row_of_totals"


@dataclass(frozen=True, kw_only=True, slots=True)
class Job:
    arrival: float
    seconds: float
    gpus: int
    """On all its nodes together."""
    nodes: int = 1
    limit: float | None = None
    org: str = ""
    project: str = ""
    priority: int = 0
    hourly_rate: Decimal | None = None

    @property
    def run_seconds(self) -> float:
        return self.seconds if self.limit is None else min(self.seconds, self.limit)

    @property
    def tenant(self) -> str:
        return "/".join(filter(None, (self.org, self.project)))


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    jobs: Sequence[Job]
    skipped: Counter[Skip] = field(default_factory=Counter)
    dated: bool = False
    """Its times are Unix seconds."""
    real_starts: Sequence[float] | None = None
    ignored_columns: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Setup:
    gpus_by_node: tuple[int, ...]
    policy: Policy = "fair"
    cleanup_seconds: float = 0
    half_life_seconds: float = 7 * 86400

    @cached_property
    def gpus(self) -> int:
        return sum(self.gpus_by_node)

    @cached_property
    def nodes_by_size(self) -> Counter[int]:
        return Counter(self.gpus_by_node)

    @property
    def fleet(self) -> str:
        return "+".join(f"{nodes}x{size}" for size, nodes in sorted(self.nodes_by_size.items(), reverse=True))


def has_room(nodes_by_gpus: Counter[int], gpus_each: int, nodes: int) -> bool:
    return sum(count for gpus, count in nodes_by_gpus.items() if gpus >= gpus_each) >= nodes
