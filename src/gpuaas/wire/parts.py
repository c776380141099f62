"""How parts of a GPU are named. A unit id is a GPU's id, followed for a part by a slash and the part's name.

A name holds its part's size, so that an order for one size can never be met with another.
"""

import re

from gpuaas.wire.hardware import Gpu, MigDevice

SHARE_NAME = re.compile(r"share-[0-9]+-of-[0-9]+")
_MIG_PROFILE = re.compile(r"([1-7])g\.([1-9][0-9]{0,3})gb(?:[+-][a-z.]{1,16})?")


def share_name(number: int, shares: int) -> str:
    return f"share-{number}-of-{shares}"


def instance_name(instance: MigDevice) -> str:
    name = f"{instance.profile or 'mig'}-{instance.gpu_instance_id}"
    return f"{name}.{instance.compute_instance_id}" if instance.compute_instance_id else name


def profile_size(profile: str) -> tuple[int, int] | None:
    """Its compute slices and its gigabytes. None for all but a whole GPU instance, such as `1c.3g.40gb`."""
    match = _MIG_PROFILE.fullmatch(profile)
    return (int(match[1]), int(match[2])) if match else None


def can_be_granted(gpu: Gpu, instance: MigDevice) -> bool:
    """Compute instances within one GPU instance share its memory, so only one that fills it is isolated."""
    reachable = bool(instance.device_files) or gpu.vendor == "fake"
    return reachable and bool(instance.uuid and profile_size(instance.profile or ""))
