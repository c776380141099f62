"""Takes PCI functions from the node's drivers for a guest, and gives them back."""

import asyncio
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from gpuaas.agent import commands
from gpuaas.agent.pci import SYSFS, VFIO, Function

_PAUSES_SECONDS = (1, 5)
_WRITE_SECONDS = 60


def drivers_of(addresses: Collection[str]) -> dict[str, str | None]:
    """What `give_back` needs. Raises OSError unless they are there, and are whole IOMMU groups."""
    for address in addresses:
        if not (group := Function(address).group()):
            raise OSError(f"{address} is gone, or has no IOMMU group")
        if strangers := set(group) - set(addresses):
            raise OSError(f"the IOMMU group of {address} also holds {min(strangers)}, which was not approved")
    return {address: Function(address).driver for address in addresses}


def holders(device_files: Collection[str]) -> list[str]:
    """The programs that have any of these open. NVIDIA's driver would wait for them for good."""
    found = set()
    for process in Path("/proc").glob("[0-9]*") if device_files else ():
        with suppress(OSError):
            if any(os.readlink(fd) in device_files for fd in (process / "fd").iterdir()):  # noqa: PTH115
                found.add(f"{(process / 'comm').read_text().strip()} (pid {process.name})")
    return sorted(found)


async def take(addresses: Collection[str]) -> None:
    if addresses and not (SYSFS / "bus/pci/drivers" / VFIO).exists():
        await commands.call("modprobe", VFIO)
    for address in addresses:
        await _bind(Function(address), VFIO)


async def give_back(drivers: Mapping[str, str | None]) -> None:
    """Each is reset, and is then with the driver that it had. Safe to repeat. Raises OSError."""
    faults = []
    for address, driver in drivers.items():
        try:
            await _restore_with_retries(Function(address), driver)
        except OSError as error:
            faults.append(f"{address}: {error}")
    if faults:
        raise OSError("; ".join(faults))


async def reset(function: Function) -> None:
    await _write(function.folder / "reset", "1")
    # A card that did not come back reads as all ones.
    with (function.folder / "config").open("rb") as config:
        if config.read(4) == b"\xff" * 4 and not (function.folder / "physfn").exists():
            raise OSError("it does not answer after its reset")


async def _restore_with_retries(function: Function, driver: str | None) -> None:
    for pause in _PAUSES_SECONDS:
        with suppress(OSError):
            await _restore(function, driver)
            return
        await asyncio.sleep(pause)
    await _restore(function, driver)


async def _restore(function: Function, driver: str | None) -> None:
    if not function.folder.exists():
        raise OSError("it is no longer on the bus")
    if function.driver == VFIO and (function.folder / "reset").exists():
        await reset(function)
    await _bind(function, driver)


async def _bind(function: Function, driver: str | None) -> None:
    override = function.folder / "driver_override"
    if function.driver != driver:
        await _write(override, driver or "")
        if function.driver:
            await _write(function.folder / "driver/unbind", function.address)
        if driver:
            await _write(SYSFS / "bus/pci/drivers_probe", function.address)
    if function.driver != driver:
        raise OSError(f"{driver} did not take it. See the node's kernel log")
    if driver != VFIO:
        await _write(override, "")


async def _write(file: Path, text: str) -> None:
    """In another process, since a driver may never let the write return."""
    await commands.call("tee", str(file), stdin=f"{text}\n".encode(), seconds=_WRITE_SECONDS)
