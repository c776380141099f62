from gpuaas.server.fleet import nodes, views
from gpuaas.server.kit.access import Access
from gpuaas.server.kit.db import Transaction
from gpuaas.server.kit.routing import Routes
from gpuaas.server.scheduling import recutting
from gpuaas.wire.requests import GpuLayout
from gpuaas.wire.resources import NodeDetail

admin = Routes("fleet", Access.ADMIN)


@admin.change("POST", "admin/nodes/{id}/gpus/{gpu_id}/recut", "gpu.recut", 202)
async def recut_gpu(tx: Transaction, id: str, gpu_id: str, body: GpuLayout) -> NodeDetail:
    """Make an idle GPU whole, MIG instances or time-shares. Its `status` in the node's `gpus` shows the outcome."""
    node_id = await nodes.find_id(tx, id)
    await recutting.recut(tx, node_id, gpu_id, body)
    return await views.get_node(tx, node_id)
