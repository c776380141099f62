"""Reads `nvidia-smi -q -x`."""

import re
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gpuaas.agent.discovery.cards import identified, with_faults
from gpuaas.agent.discovery.text import (
    PCI_ADDRESS,
    BadReport,
    first_measure,
    known,
    measure,
    pci_address,
    printable,
    whole_number,
)
from gpuaas.wire.hardware import Gpu, MigDevice

_OPEN, _CLOSE = "<nvidia_smi_log", "</nvidia_smi_log>"

# Over the years: "for GPU 0000:0B:00.0", "for GPU0000:0B:00.0" and "for GPU1: 0000:0B:00.0".
_LOST = re.compile(rf"device handle for GPU(?:[0-9]{{1,3}}: | ?)({PCI_ADDRESS}): *([^\r\n<.]{{0,80}})", re.I)

_POWER = (
    "gpu_power_readings/power_draw",
    "gpu_power_readings/average_power_draw",
    "gpu_power_readings/instant_power_draw",
    "power_readings/power_draw",
)
_RESET = "Reset the GPU."
_REPLACE = "Have the card replaced."
_FAULT_IF_YES = {
    "retired_pages/pending_retirement": f"Memory pages are waiting to be retired. {_RESET}",
    "retired_pages/pending_blacklist": f"Memory pages are waiting to be retired. {_RESET}",
    "remapped_rows/remapped_row_pending": f"A memory row is waiting to be remapped. {_RESET}",
    "remapped_rows/remapped_row_failure": f"A memory row could not be remapped. {_REPLACE}",
    "gpu_reset_status/reset_required": f"The driver asks for a reset. {_RESET}",
    "gpu_reset_status/drain_and_reset_recommended": f"The driver asks for a drain and a reset. {_RESET}",
    "ecc_errors//sram_threshold_exceeded": f"Uncorrectable SRAM errors passed NVIDIA's limit. {_REPLACE}",
    "ecc_errors//channel_repair_pending": f"A memory channel is waiting to be repaired. {_RESET}",
    "ecc_errors//tpc_repair_pending": f"A processing cluster is waiting to be repaired. {_RESET}",
    "ecc_errors//unrepairable_memory": f"Some memory cannot be repaired. {_REPLACE}",
}


def parse_nvidia_xml(text: str) -> list[Gpu]:
    """The cards in the report's order, which is the order of nvidia-smi's indexes."""
    root = _document(text)
    driver_version = known(root.findtext("driver_version"))
    cards = {f"gpu{index}": _gpu(card, driver_version) for index, card in enumerate(root.findall("gpu"))}
    return list(identified(cards).values())


def with_lost_gpus(gpus: Sequence[Gpu], output: str) -> list[Gpu]:
    """Add the cards that nvidia-smi names in an error message, having no record to print for them."""
    causes = {pci_address(address): printable(cause) for address, cause in _LOST.findall(output)}
    listed = {gpu.pci_address for gpu in gpus}
    unlisted = [Gpu(id=at, vendor="nvidia", pci_address=at) for at in causes if at and at not in listed]
    return [
        with_faults(gpu, [_unreachable(causes[gpu.pci_address])] if gpu.pci_address in causes else [])
        for gpu in [*gpus, *unlisted]
    ]


def _document(text: str) -> Element:
    # Starting at the root element skips prompts and warnings, and also the DTD, so no entity can be defined.
    start, end = text.find(_OPEN), text.rfind(_CLOSE)
    if start < 0:
        raise BadReport("has no <nvidia_smi_log> element")
    if end < start:
        raise BadReport(f"is cut off before {_CLOSE}")
    body = _without_processes(text[start:end])
    if _CLOSE in body:
        raise BadReport("holds more than one report")
    try:
        return ElementTree.fromstring("\n" * text.count("\n", 0, start) + body + _CLOSE)
    except ElementTree.ParseError as error:
        raise BadReport(f"is not well-formed XML ({error})") from None


def _without_processes(xml: str) -> str:
    """Tenants choose their processes' names, and an odd one must not make the report unreadable."""
    head, *sections = xml.split("<processes>")
    kept = [head]
    for section in sections:
        processes, _, rest = section.rpartition("</processes>")
        kept += ["\n" * processes.count("\n"), rest]
    return "".join(kept)


def _gpu(card: Element, driver_version: str | None) -> Gpu:
    minor = whole_number(card.findtext("minor_number"))
    gpu = Gpu(
        id="",
        vendor="nvidia",
        uuid=known(card.findtext("uuid")),
        model=known(card.findtext("product_name")),
        driver_version=driver_version,
        memory_mib=_memory_mib(card),
        pci_address=pci_address(card.findtext("pci/pci_bus_id")) or pci_address(card.get("id")),
        minor=minor,
        utilization_percent=whole_number(card.findtext("utilization/gpu_util"), "%"),
        memory_used_mib=whole_number(card.findtext("fb_memory_usage/used"), "MiB|MB"),
        temperature_celsius=measure(card.findtext("temperature/gpu_temp"), "C"),
        power_watts=first_measure(map(card.findtext, _POWER), "W"),
        ecc_corrected=_ecc_errors(card, "single_bit", "_correctable"),
        ecc_uncorrected=_ecc_errors(card, "double_bit", "_uncorrectable"),
        mig_enabled=known(card.findtext("mig_mode/current_mig")) == "Enabled",
        mig_devices=_mig_devices(card),
        device_files=[] if minor is None else [f"/dev/nvidia{minor}"],
    )
    return with_faults(gpu, list(dict.fromkeys(_faults(card))))


def _memory_mib(device: Element) -> int | None:
    return whole_number(device.findtext("fb_memory_usage/total"), "MiB|MB") or None


def _mig_devices(card: Element) -> list[MigDevice]:
    devices = []
    for position, device in enumerate(card.findall("mig_devices/mig_device")):
        index = whole_number(device.findtext("index"))
        devices.append(
            MigDevice(
                index=position if index is None else index,
                gpu_instance_id=whole_number(device.findtext("gpu_instance_id")),
                compute_instance_id=whole_number(device.findtext("compute_instance_id")),
                memory_mib=_memory_mib(device),
            )
        )
    return sorted(devices, key=lambda device: device.index)


def _faults(card: Element) -> Iterator[str]:
    values = {value.strip().strip("[]") for value in card.itertext()}
    if "GPU is lost" in values:
        yield _unreachable("GPU is lost")
    # Working cards say this of a fan or a sensor too, so it counts only for what every card can tell.
    elif any("Unknown Error" in card.findtext(path, "") for path in ("uuid", "fb_memory_usage/total")):
        yield _unreachable("Unknown Error")
    if "GPU requires reset" in values:
        yield f"The driver asks for a reset. {_RESET}"
    for path, reason in _FAULT_IF_YES.items():
        if known(card.findtext(path)) == "Yes":
            yield reason
    if (action := known(card.findtext("gpu_recovery_action"))) not in (None, "None"):
        yield f"The driver asks for this recovery action: {action}."
    if errors := _ecc_errors(card, "double_bit", "_uncorrectable"):
        yield f"Uncorrectable ECC errors since the driver was loaded: {errors}. {_RESET}"


def _ecc_errors(card: Element, old_name: str, name: str) -> int | None:
    """Only the volatile counters: the aggregate ones include faults that were repaired long ago."""
    counters = card.findall(f"ecc_errors/volatile/{old_name}/total")
    counters += [each for each in card.findall("ecc_errors/volatile/*") if name in each.tag]
    counts = [count for counter in counters if (count := whole_number(counter.text)) is not None]
    return sum(counts) if counts else None


def _unreachable(cause: str) -> str:
    return f"The driver cannot reach it ({cause}). Restart the host; if it recurs, check power and seating."
