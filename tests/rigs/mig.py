"""A machine with two cards that can do MIG, seen through the real discovery code and a mock nvidia-smi."""

import json
import os
import sys

from msgspec.structs import replace

from gpuaas.agent.discovery import Discovery
from tests.fakes import nvidia_smi


def write_minors(procfs):
    """A capability's minor is 1000 for each of its card's, 10 for each of its GPU instance's, and 1 for compute."""
    table = procfs / "driver/nvidia-caps/mig-minors"
    table.parent.mkdir(parents=True)
    lines = (
        f"gpu{card}/gi{number}/{name} {1000 * card + 10 * number + offset}\n"
        for card in range(4)
        for number in range(30)
        for offset, name in enumerate(("access", "ci0/access"))
    )
    table.write_text("config 1\nmonitor 2\n" + "".join(lines))


class MigMachine:
    """`GPU-a` is listed first and has minor 1. `GPU-b` has minor 0."""

    def __init__(self, folder, monkeypatch):
        folder.mkdir()
        self._state = folder / "cards.json"
        card = {"mig": False, "pending": False, "instances": [], "computing": False, "last_id": 0}
        card |= {"held_open": False, "permitted": True}
        self._state.write_text(json.dumps({"GPU-a": card | {"minor": 1}, "GPU-b": card | {"minor": 0}}))
        program = folder / "nvidia-smi"
        program.write_text(
            f'#!/bin/sh\n[ "$1" != topo ] && exec {sys.executable} -IS {nvidia_smi.__file__} {self._state} "$@"\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        write_minors(folder)
        self._discovery = Discovery(folder, procfs=folder)
        self.cut = self._discovery.cut

    async def scan(self):
        return replace(await self._discovery.scan(), cpus=64, memory_mib=65536)

    def card(self, uuid="GPU-a"):
        return json.loads(self._state.read_text())[uuid]

    def set(self, uuid="GPU-a", **changes):
        cards = json.loads(self._state.read_text())
        cards[uuid] |= changes
        self._state.write_text(json.dumps(cards))

    def cut_by_hand(self, instances):
        self.set(mig=True, pending=True, computing=True, instances=list(instances.items()))

    def reboot(self):
        """As an H100 does, it forgets the mode too."""
        self.set(mig=False, pending=False, computing=False, instances=[])
