"""Finds what a workload was granted: whole GPUs, MIG instances or time-shares."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from gpuaas.wire import parts
from gpuaas.wire.hardware import Gpu


def resolve(gpus: Mapping[str, Gpu], unit_ids: Iterable[str]) -> dict[str, Gpu]:
    """Each as a driver is to see it. One that its card does not offer now is left out."""
    found = {}
    for unit_id in unit_ids:
        gpu_id, _, name = unit_id.partition("/")
        if gpu_id in gpus and (unit := _unit(gpus[gpu_id], name)):
            found[unit_id] = unit
    return found


def _unit(gpu: Gpu, name: str) -> Gpu | None:
    if not gpu.mig_enabled:
        return gpu if not name or parts.SHARE_NAME.fullmatch(name) else None
    for instance in gpu.mig_devices:
        if parts.instance_name(instance) == name and parts.can_be_granted(gpu, instance):
            return replace(
                gpu,
                uuid=instance.uuid,
                memory_mib=instance.memory_mib,
                mig_devices=[instance],
                device_files=[*gpu.device_files, *instance.device_files],
            )
    return None
