"""Guests push what they use over a serial port, a line at a time. It is shown, and never charged or acted on."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gpuaas.agent.discovery.text import measure, whole_number
from gpuaas.agent.drivers.base import Use
from gpuaas.agent.drivers.sandbox.processes import uptime
from gpuaas.wire.hardware import Gpu

PORT_NAME = "gpuaas.telemetry"
IN_GUEST = f"""\
until name=$(grep -lsx {PORT_NAME} /sys/class/virtio-ports/*/name); do sleep 1; done
name=${{name%/name}}
while :; do
    read -r _ user nice system _ _ irq soft _ </proc/stat
    used=$(awk '/^MemTotal/ {{ all = $2 }} /^MemAvailable/ {{ print all - $2 }}' /proc/meminfo)
    gpus=$(nvidia-smi --format=csv,noheader,nounits 2>/dev/null \\
        --query-gpu=uuid,utilization.gpu,memory.used,temperature.gpu,power.draw | tr '\\n' ';')
    echo "$((user + nice + system + irq + soft)),$used;$gpus" >"/dev/${{name##*/}}"
    sleep 5
done
"""
_TICKS_PER_SECOND = 100
_LONGEST_LINE = 4096
_STALE_SECONDS = 60


class Telemetry:
    def __init__(self) -> None:
        self._use: Use | None = None
        self._gpus: dict[str, list[str]] = {}
        self._heard_at = 0.0

    async def listen(self, port: Path) -> None:
        """Until cancelled. A guest that floods it only slows itself."""
        while True:
            with suppress(OSError, ValueError):
                reader, writer = await asyncio.open_unix_connection(port, limit=_LONGEST_LINE)
                try:
                    while line := await reader.readline():
                        self.hear(line.decode(errors="replace"))
                        await asyncio.sleep(1)
                finally:
                    writer.close()
            await asyncio.sleep(1)

    def hear(self, line: str) -> None:
        machine, *cards = ([value.strip() for value in part.split(",")] for part in line.split(";"))
        figures = list(map(whole_number, machine))
        if len(figures) == 2 and figures[0] is not None and figures[1] is not None:
            self._use = Use(figures[0] / _TICKS_PER_SECOND, min(figures[1], 2**40) * 1024)
            self._gpus = {card[0]: card[1:] for card in cards if len(card) == 5}
            self._heard_at = uptime()

    @property
    def use(self) -> Use | None:
        return self._use if uptime() - self._heard_at < _STALE_SECONDS else None

    def applied_to(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """Cards whose UUIDs the node never saw are matched in order."""
        heard = self._gpus if self.use else {}
        others = iter([row for uuid, row in heard.items() if uuid not in {gpu.uuid for gpu in gpus}])
        rows = [heard.get(gpu.uuid) if gpu.uuid else next(others, None) for gpu in gpus]
        return [_with_readings(gpu, *(row or [""] * 4)) for gpu, row in zip(gpus, rows, strict=True)]


def _with_readings(gpu: Gpu, load: str, memory: str, temperature: str, power: str) -> Gpu:
    return replace(
        gpu,
        utilization_percent=whole_number(load),
        memory_used_mib=whole_number(memory),
        temperature_celsius=measure(temperature),
        power_watts=measure(power),
        ecc_corrected=None,
        ecc_uncorrected=None,
    )
