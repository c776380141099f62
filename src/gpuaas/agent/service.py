"""`gpuaas agent run`: the real driver and the real hardware, put together."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import msgspec
import structlog

from gpuaas.agent import identity
from gpuaas.agent.discovery import Discovery
from gpuaas.agent.drivers.sandbox import open_sandbox_driver
from gpuaas.agent.node import Agent
from gpuaas.agent.store import Store
from gpuaas.wire.folders import sole_use

log = structlog.get_logger()


def sole_agent(state_dir: Path) -> AbstractContextManager[None]:
    # An agent that was just told to stop gets a moment to do so.
    return sole_use(state_dir, f"An agent is running on {state_dir}. Stop it first.", patience_seconds=3)


async def serve(
    state_dir: Path,
    server: str | None,
    fake_gpus: int,
    hidden: Sequence[Path],
    group_address: str | None = None,
) -> None:
    me = identity.load(state_dir)
    if server:
        me = msgspec.structs.replace(me, server=server)
    with sole_agent(state_dir):
        driver = await open_sandbox_driver(
            state_dir / "sandboxes",
            store=Store(state_dir),
            hidden=hidden,
            group_address=group_address,
            server=me.server,
        )
        try:
            for fence in driver.fences:
                if not fence.enforced:
                    log.warning("fence missing", fence=fence.name, detail=fence.detail)
            discovery = Discovery(state_dir, fake_gpus=fake_gpus)
            if driver.no_groups:
                log.info("this node cannot join groups", detail=driver.no_groups)
            if driver.no_images:
                log.info("this node cannot run images", detail=driver.no_images)
            await Agent(state_dir, me, driver, discovery.scan, discovery.cut).run()
        finally:
            await driver.close()
