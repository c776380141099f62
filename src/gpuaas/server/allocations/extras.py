"""What an allocation has besides capacity: image, volumes, variables, secrets, and the site's folders and accounts.

Each is looked up when its turn comes, so a waiter gets nothing that was withdrawn meanwhile. A plain job has
none of them, and makes no query here.
"""

from dataclasses import dataclass, field

import msgspec

from gpuaas.server.allocations import images, machines
from gpuaas.server.allocations.states import Allocation
from gpuaas.server.kit.db import Reader, Transaction
from gpuaas.server.kit.errors import Conflict, Invalid
from gpuaas.server.scheduling.model import Market
from gpuaas.server.storage import host_mounts, secrets, site_users, volumes_mounting
from gpuaas.wire import mounts
from gpuaas.wire.problem import Problem
from gpuaas.wire.requests import AllocationRequest
from gpuaas.wire.slices import VmImage
from gpuaas.wire.workloads import HostMount, Image, SiteAccount, VolumeMount


@dataclass(frozen=True, kw_only=True)
class Extras:
    market: Market
    """Narrowed to the nodes that can mount its volumes."""
    volumes: list[VolumeMount] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    user: SiteAccount | None = None
    image: Image | None = None
    vm_image: VmImage | None = None


async def reserve_volumes(
    tx: Transaction, project_id: str, sku: str, request: AllocationRequest
) -> list[volumes_mounting.Use] | None:
    if not request.volumes:
        return None
    if await tx.value("SELECT simulated FROM skus WHERE name = $1", sku):
        raise Invalid(f"volumes: {sku} is simulated, and keeps no files. Choose another SKU.")
    return await volumes_mounting.reserve(tx, project_id, request.volumes)


def _beside(located: volumes_mounting.Located, market: Market) -> Market:
    return market._replace(
        node_id=located.node_id or market.node_id, labels=market.labels.union(located.node_labels.items())
    )


async def look_up(db: Reader, allocation: Allocation, market: Market) -> Extras:
    """Raises a refusal if it can never start."""
    volumes, variables, user = [], dict[str, str](), None
    try:
        if allocation.sealed_env:
            variables = msgspec.json.decode(db.process.keyring.open(allocation.id, allocation.sealed_env))
        if allocation.secret_names:
            variables |= await secrets.as_variables(db, allocation.project_id, allocation.secret_names)
        image = await images.for_node(db, allocation)
    except Problem:
        # Raised as it is, one such waiter would stop the queue for everybody.
        message = "Its variables or its login are sealed under a key that the server lacks. Tell an admin."
        raise Conflict("secret_unreadable", message) from None
    if allocation.site_user:
        user = await site_users.account(db, allocation.principal_id, allocation.site_user)
    if allocation.volumes:
        located = await volumes_mounting.locate(db, allocation.volumes)
        volumes, market = located.mounts, _beside(located, market)
        if allocation.group_id and (local := [each.name for each in volumes if not each.place.file_system]):
            raise Invalid(
                f"volumes: {local[0]} is on one node's disk. A group needs one on a shared file system."
            )
        taken = [user.home] if user and user.home else []
        if allocation.has_host_mounts:
            taken += await host_mounts.paths(db, allocation.project_id)
        for mount in volumes:
            if other := next((path for path in taken if mounts.overlap(mount.path, path)), None):
                raise Invalid(f"volumes: {mount.path} overlaps the site's {other}. Choose another path.")
    vm_image = None
    if allocation.machine:
        market, vm_image = await machines.look_up(db, allocation, market)
    return Extras(
        market=market, volumes=volumes, variables=variables, user=user, image=image, vm_image=vm_image
    )


async def host_mounts_on(db: Reader, allocation: Allocation, node_id: str) -> list[HostMount]:
    return await host_mounts.on_node(db, allocation.project_id, node_id) if allocation.has_host_mounts else []
