"""Outbound networking: a filtered namespace per cell, and slirp4netns to carry its connections.

The helper makes those connections from the node, so the node's own addresses are filtered inside each
namespace, and the filters follow as addresses come and go.
"""

import asyncio
import os
import signal
import socket
from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from gpuaas.agent.drivers.sandbox import addresses, firewall
from gpuaas.agent.drivers.sandbox.group_links import GroupLinks
from gpuaas.agent.drivers.sandbox.namespaces import Maker
from gpuaas.agent.drivers.sandbox.processes import Process

log = structlog.get_logger()

HELPER_CHATTER = ("sent tapfd", "received tapfd", "WARNING", "exitfd event", "do_slirp is exiting")


@dataclass
class _Filter:
    netfilter: socket.socket
    helper: Process | None = None


class Networks:
    def __init__(self, helper_id: int | None) -> None:
        self._maker = Maker("make") if helper_id is None else Maker("make", str(helper_id))
        self.groups = GroupLinks()
        self._filters: dict[str, _Filter] = {}
        self._changes = addresses.subscribe()
        self._rules = firewall.ruleset(addresses.own_networks())
        asyncio.get_running_loop().add_reader(self._changes.fileno(), self.refresh)

    async def create(self, cell: str) -> tuple[int, int]:
        """Descriptors of the owning user namespace and of a new, filtered network namespace."""
        user, network, netfilter = await self._maker.ask()
        self._filters[cell] = _Filter(socket.socket(fileno=netfilter))
        try:
            firewall.load(self._filters[cell].netfilter, self._rules)
        except OSError:
            os.close(user)
            os.close(network)
            raise
        return user, network

    def attach(self, cell: str, helper: Process) -> None:
        """Name what to cut if the cell's filter ever cannot be updated."""
        if cell not in self._filters:
            raise OSError("The network filter could not be updated")
        self._filters[cell].helper = helper

    async def adopt(self, running: Mapping[str, tuple[Process, Process]]) -> None:
        """Take over the filters of an earlier agent's cells, given each one's init and helper."""
        maker = Maker("adopt")
        try:
            for cell, (init, helper) in running.items():
                try:
                    network = os.open(f"/proc/{init.pid}/ns/net", os.O_RDONLY)
                    try:
                        # Checked after opening, so that the namespace is never that of a recycled pid.
                        if not init.running():
                            continue
                        [netfilter] = await maker.ask([network])
                    finally:
                        os.close(network)
                except OSError as error:
                    _cut(cell, helper, error)
                else:
                    self._filters[cell] = _Filter(socket.socket(fileno=netfilter), helper)
                    self._load(cell)
        finally:
            await maker.close()

    def refresh(self) -> None:
        if not addresses.drain(self._changes):
            return
        rules = firewall.ruleset(addresses.own_networks())
        if rules != self._rules:
            self._rules = rules
            for cell in list(self._filters):
                self._load(cell)

    def release(self, cell: str) -> None:
        if found := self._filters.pop(cell, None):
            # Closing a netfilter socket can wait for RCU.
            asyncio.get_running_loop().run_in_executor(None, found.netfilter.close)

    async def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._changes.fileno())
        self._changes.close()
        self.groups.close()
        await self._maker.close()
        for cell in list(self._filters):
            self.release(cell)

    def _load(self, cell: str) -> None:
        try:
            firewall.load(self._filters[cell].netfilter, self._rules)
        except OSError as error:
            if helper := self._filters[cell].helper:
                _cut(cell, helper, error)
            self.release(cell)


def helper_command(slirp4netns: str, *, namespace_fd: int, ready_fd: int, exit_fd: int) -> list[str]:
    return [
        slirp4netns,
        "--configure",
        "--mtu=65520",
        f"--cidr={firewall.SUBNET}",
        "--disable-host-loopback",
        "--enable-sandbox",
        "--enable-seccomp",
        f"--ready-fd={ready_fd}",
        f"--exit-fd={exit_fd}",
        "--netns-type=path",
        f"/proc/self/fd/{namespace_fd}",
        "eth0",
    ]


def _cut(cell: str, helper: Process, error: OSError) -> None:
    if helper.running():
        log.error("sandbox loses its network: its filter cannot be updated", cell=cell, error=str(error))
        helper.send(signal.SIGKILL)
