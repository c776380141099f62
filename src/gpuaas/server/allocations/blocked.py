"""An admin's way to free slots whose clean-up a node cannot prove."""

from gpuaas.server.allocations import lifecycle
from gpuaas.server.allocations.states import Allocation
from gpuaas.server.kit.db import Transaction


async def vouch(tx: Transaction, node_id: str, gpu_id: str | None) -> None:
    """The node's answer frees them, so that it has let go of them too."""
    for row in await tx.rows(
        """SELECT a.* FROM occupancies o JOIN attempts t USING (id) JOIN allocations a ON a.attempt_id = t.id
           WHERE o.node_id = $1 AND o.cleanup_blocked
               AND ($2::text IS NULL OR EXISTS (SELECT FROM unnest(t.gpu_ids) u WHERE split_part(u, '/', 1) = $2))
           ORDER BY a.id FOR NO KEY UPDATE OF a""",
        *(node_id, gpu_id),
    ):
        lifecycle.send_stop(tx, Allocation.of(row), vouched=True)
