"""Whether a workload sees its GPUs, asked from inside: before it costs anything, and then now and again."""

import asyncio
import shlex
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress

from gpuaas.agent import units
from gpuaas.agent.drivers.base import Enter, Guest, StartFailed, Workload, ask
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.protocol import NOT_READY

PATIENCE_SECONDS = 60
EVERY_SECONDS = 120
_LONGEST_COMPLAINT = 300


def script(gpus: Sequence[Gpu], *, in_guest: bool = False) -> str:
    """For `sh`. It fails with a line that says why. Empty if there is nothing to see, as of fake GPUs."""
    files = dict.fromkeys(file for gpu in gpus for file in gpu.device_files if not in_guest)
    uuids = [gpu.uuid for gpu in gpus if gpu.vendor == "nvidia" and gpu.uuid]
    opens = f"""\
for file in {shlex.join(files)}; do
    (exec <"$file") 2>/dev/null || {{ echo "it cannot open $file"; exit 1; }}
done
"""
    # With 126 or 127 there is none that can run here, as in an image without the C library that it needs.
    lists = f"""\
said=$(PATH=/usr/local/bin:/usr/bin:/bin nvidia-smi -L 2>&1)
case $? in 126|127) exit 0;; esac
set -f
for uuid in {shlex.join(uuids)}; do
    case $said in *"$uuid"*) ;; *) echo "nvidia-smi does not list $uuid, and says:" $said; exit 1;; esac
done
"""
    # The node has never seen the UUID of a card that it keeps on vfio-pci.
    nvidia = [gpu for gpu in gpus if gpu.vendor == "nvidia"]
    unnamed = in_guest and len(uuids) < len(nvidia)
    counts = f"""\
found=$(echo "$said" | grep -c '^GPU [0-9]*: ')
[ "$found" -ge {len(nvidia)} ] || {{ echo "nvidia-smi lists $found of {len(nvidia)} GPUs:" $said; exit 1; }}
"""
    return opens * bool(files) + lists * bool(uuids or unnamed) + counts * unnamed


def on_the_bus(pci_ids: Sequence[str]) -> str:
    """For a guest, which must have these PCI devices whether or not it has their driver."""
    return "".join(
        f"""\
found=$(grep -sil '^PCI_ID={pci_id}$' /sys/bus/pci/devices/*/uevent | wc -l)
[ "$found" -ge {count} ] || {{ echo "its PCI bus has $found of {count} GPUs {pci_id}"; exit 1; }}
"""
        for pci_id, count in Counter(pci_ids).items()
    )


def failure(complaint: str) -> StartFailed:
    return StartFailed(NOT_READY, f"It could not use its GPUs: {_short(complaint)}. It costs nothing.")


async def complaint(enter: Enter, text: str) -> str | None:
    """None if that script finds all well. Raises OSError if there is no way in."""
    if not text:
        return None
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            code, said = await ask(enter, text)
    except TimeoutError:
        return f"the check got no answer in {PATIENCE_SECONDS} seconds"
    if code is None or code > 128:
        raise OSError("the check was killed")
    return _short(said) if code else None


def _short(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_COMPLAINT].rstrip(".")


class Watch:
    """A card can look well from the node while a workload has lost it. Nothing is stopped for that."""

    def __init__(
        self, running: Callable[[], Sequence[Workload]], gpus: Callable[[], Awaitable[Mapping[str, Gpu]]]
    ) -> None:
        self._running = running
        self._gpus = gpus
        self.complaints: dict[str, str | None] = {}
        """For each workload that has been checked."""

    async def run(self) -> None:
        while True:
            await asyncio.sleep(EVERY_SECONDS)
            workloads = self._running()
            await asyncio.gather(*map(self._check, workloads))
            self.complaints = {w.id: self.complaints[w.id] for w in workloads if w.id in self.complaints}

    async def _check(self, workload: Workload) -> None:
        gpus = units.resolve(await self._gpus(), workload.gpu_ids or ())
        if text := script(list(gpus.values()), in_guest=isinstance(workload, Guest)):
            with suppress(OSError):
                self.complaints[workload.id] = await complaint(workload.enter, text)
