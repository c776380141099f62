"""A node's hardware report becomes devices and slots. A GPU is known by its id, never by its place in the list."""

from msgspec.structs import replace

from gpuaas.server.fleet import cuts, layouts, node_tasks, nodes
from gpuaas.server.fleet.hooks import FleetHooks
from gpuaas.server.kit import events
from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.ids import new_id
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.protocol import Hardware

_LATEST = """(excluded.model, excluded.pci_address, excluded.numa_node, excluded.links, true, excluded.healthy,
              excluded.health_reasons, coalesce(excluded.memory_mib, d.memory_mib),
              CASE WHEN excluded.healthy THEN excluded.mig_instances ELSE d.mig_instances END)"""
_UPSERT = f"""
    INSERT INTO devices AS d (id, node_id, gpu_id, vendor, model, pci_address, numa_node, links, present, healthy,
                              health_reasons, memory_mib, mig_instances)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, true, $9, $10, $11, $12)
    ON CONFLICT (node_id, gpu_id) DO UPDATE SET
        (model, pci_address, numa_node, links, present, healthy, health_reasons, memory_mib, mig_instances) = {_LATEST}
    WHERE (d.model, d.pci_address, d.numa_node, d.links, d.present, d.healthy, d.health_reasons, d.memory_mib,
           d.mig_instances) IS DISTINCT FROM {_LATEST}"""


async def record(tx: Transaction, node_id: str, epoch: int, report: Hardware) -> None:
    inventory = report.inventory
    phase = await tx.value(
        """UPDATE nodes SET cpu_millis = $3, memory_mib = $4, disk_mib = $5, numa_nodes = $6, fake_gpus = $7,
               stale_inventory = $8, fences = $9, inventory_at = $10, group_address = $11, no_images = $12
           WHERE id = $1 AND epoch = $2 RETURNING phase""",
        *(
            node_id,
            epoch,
            inventory.cpus * 1000,
            inventory.memory_mib,
            inventory.disk_mib,
            inventory.numa_nodes,
        ),
        *(any(gpu.vendor == "fake" for gpu in inventory.gpus), inventory.stale, report.fences, tx.now()),
        *(report.group_address, report.no_images),
    )
    if phase is None:
        return
    gpus = [_judged(await _recognised(tx, node_id, gpu)) for gpu in inventory.gpus]
    for gpu in gpus:
        _record_gpu(tx, node_id, gpu)
        await tx.process[FleetHooks].gpu_seen(
            tx, node_id, gpu.id, None if gpu.healthy else gpu.health_reasons
        )
    # A tool that gave no answer says nothing about its vendor's GPUs.
    for missing in await tx.rows(
        """UPDATE devices SET present = false
           WHERE node_id = $1 AND present AND gpu_id <> ALL($2) AND vendor <> ALL($3) RETURNING gpu_id""",
        *(node_id, [gpu.id for gpu in gpus], list(inventory.stale)),
    ):
        events.emit(tx, "nodes.gpu_missing", node_id, gpu_id=missing["gpu_id"])
        await tx.process[FleetHooks].gpu_seen(tx, node_id, missing["gpu_id"], ["It is no longer listed."])
    await cuts.follow_report(tx, node_id, report)
    node_tasks.settle(tx, node_id, node_id)
    if phase == nodes.Phase.ENROLLING:
        await nodes.transition(tx, node_id, nodes.Phase.ACTIVE)
    await tx.process[FleetHooks].capacity_changed(tx)


async def _recognised(tx: Transaction, node_id: str, gpu: Gpu) -> Gpu:
    """A card that was dead before its agent started cannot tell its UUID. It is the one last seen there."""
    if gpu.healthy or gpu.uuid:
        return gpu
    known = await tx.row(
        "SELECT gpu_id, model FROM devices WHERE node_id = $1 AND pci_address = $2 ORDER BY present DESC, id DESC",
        *(node_id, gpu.pci_address),
    )
    return replace(gpu, id=known["gpu_id"], model=gpu.model or known["model"]) if known else gpu


def _judged(gpu: Gpu) -> Gpu:
    if gpu.healthy and not gpu.device_files and gpu.vendor not in ("fake", "simulated"):
        return replace(gpu, healthy=False, health_reasons=["It has no device file. Check its driver."])
    return gpu


def _record_gpu(tx: Transaction, node_id: str, gpu: Gpu) -> None:
    """A failing card cannot be trusted to tell its layout, so it keeps the one that it had."""
    tx.write(
        _UPSERT,
        *(new_id(), node_id, gpu.id, gpu.vendor, gpu.model, gpu.pci_address, gpu.numa_node, gpu.links),
        *(gpu.healthy, gpu.health_reasons, gpu.memory_mib, layouts.mig_instances(gpu)),
    )
