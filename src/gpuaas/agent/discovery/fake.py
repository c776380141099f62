"""Pretend GPUs. As on a real card, their MIG instances do not outlast a restart."""

from collections.abc import Sequence

from gpuaas.wire.hardware import Gpu, MigDevice
from gpuaas.wire.parts import profile_size


class FakeGpus:
    def __init__(self, count: int) -> None:
        self._profiles: dict[str, Sequence[str]] = {f"FAKE-{index:04}": () for index in range(count)}

    def cut(self, gpu_id: str, profiles: Sequence[str]) -> None:
        if gpu_id in self._profiles:
            self._profiles[gpu_id] = profiles

    def gpus(self) -> list[Gpu]:
        return [
            Gpu(
                id=name,
                vendor="fake",
                uuid=name,
                model="Fake GPU",
                mig_enabled=bool(profiles),
                mig_devices=[_instance(name, index, profile) for index, profile in enumerate(profiles)],
            )
            for name, profiles in self._profiles.items()
        ]


def _instance(gpu_id: str, index: int, profile: str) -> MigDevice:
    size = profile_size(profile)
    return MigDevice(
        index=index,
        gpu_instance_id=index + 1,
        compute_instance_id=0,
        memory_mib=size[1] * 1024 if size else None,
        profile=profile,
        uuid=f"MIG-{gpu_id}-{index}",
    )
