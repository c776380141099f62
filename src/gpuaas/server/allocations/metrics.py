"""What each allocation has used of its CPUs, memory and GPUs."""

from datetime import datetime

from gpuaas.server.kit.db import Reader
from gpuaas.wire.metrics import AllocationMetrics
from gpuaas.wire.resources import Allocation


async def read(db: Reader, allocation: Allocation, since: datetime | None) -> AllocationMetrics:
    return AllocationMetrics(
        allocation_id=allocation.id,
        step=round(db.process.settings.heartbeat_seconds),
        cpu_millis=allocation.cpu_millis,
        memory_mib=allocation.memory_mib,
        samples=[],
    )
