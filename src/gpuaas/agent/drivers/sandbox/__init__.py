"""The `container` shape on the host's software: bubblewrap, cgroups and user-mode networking.

A workload runs in a *cell*: a folder, a uid, cgroups, a network namespace and a supervising shell. Cells are
made ahead of time, because that is the slow part, and each is used once.
"""

from gpuaas.agent.drivers.sandbox.driver import open_sandbox_driver

__all__ = ["open_sandbox_driver"]
