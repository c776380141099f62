"""A scripted node that runs slices."""

from msgspec.structs import replace

from gpuaas.wire.hardware import CardGroup, Passthrough
from gpuaas.wire.tasks import DeleteSnapshot, TakeSnapshot

VM_IMAGE = {"url": "https://images.test/debian.qcow2?signature=hush", "sha256": "ab" * 32}


async def slice_node(cloud, name="host", cards=4, containers=True, **spares):
    node = await cloud.invite(name, cards, labels={"vms": "yes"})
    groups = {
        gpu.id: CardGroup(functions=[f"0000:{n}a:00.0"], pci_id="10de:2330")
        for n, gpu in enumerate(node.inventory.gpus)
    }
    node.inventory = replace(node.inventory, passthrough=Passthrough(cards=groups, **spares))
    node.driver.shapes, node.snapshots = (
        {"container": None if containers else "No.", "gpu_slice": None},
        set(),
    )

    async def take(task):
        node.snapshots.add(task.subject_id)
        return 4096

    async def delete(task):
        node.snapshots.discard(task.subject_id)

    node.chores |= {TakeSnapshot: take, DeleteSnapshot: delete}
    await node.connect()
    return node


async def sell_slices(cloud, approved=4, **options):
    """The SKU `vm`, at 3.60 a GPU-hour, from the image `debian`."""
    node = await slice_node(cloud, **options)
    for gpu in node.inventory.gpus[:approved]:
        await cloud.admin.ok("PUT", f"admin/nodes/{node.name}/slice-slots/{gpu.id}", {})
    await cloud.admin.ok("PUT", "admin/vm-images/debian", VM_IMAGE)
    sku = {"name": "vm", "shape": "gpu_slice", "gpu_counts": [1, 2, 4], "hourly_price": "3.60"}
    await cloud.admin.post("admin/skus", sku)
    return node
