from dataclasses import dataclass
from pathlib import Path

from gpuaas.agent.drivers.sandbox.cgroups import Layout
from gpuaas.agent.store import Store


@dataclass(frozen=True)
class Host:
    """What this machine offers to build sandboxes with."""

    cells: Path
    store: Store
    private: tuple[Path, ...]
    """No mount may show these."""
    hidden: tuple[Path, ...]
    """Those, and the operator's homes."""
    boot_id: str
    ids: range | None
    """The uids for workloads. None if the agent is an ordinary user, whose uid they then share."""
    cgroups: Layout
    shell: str
    bwrap: str
    setpriv: tuple[str, ...] | None
    """With its options for dropping capabilities. Only a root agent needs it."""
    seccomp: Path | None
    slirp4netns: str | None
    """None leaves sandboxes with loopback alone."""
    nsenter: str | None
