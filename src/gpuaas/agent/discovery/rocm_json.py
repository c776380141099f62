"""Reads `rocm-smi --json`. Releases differ in the case of its keys, so all are lowered."""

import json
import re
from collections.abc import Mapping

from msgspec.structs import replace

from gpuaas.agent.discovery.cards import identified
from gpuaas.agent.discovery.text import MIB, BadReport, first_measure, known, pci_address, whole_number
from gpuaas.wire.hardware import Gpu

Sections = Mapping[str, Mapping[str, str]]

_START = re.compile(r'\{\s*"(?:card[0-9]+|system)"')
_CARD = re.compile(r"card[0-9]+")
_LINK = re.compile(r"\(topology\) link type between drm devices ([0-9]+) and ([0-9]+)")


def parse_sections(text: str) -> Sections:
    """`card0`, `card1`, ... and `system`, each with the values that it knows."""
    # rocm-smi prints its warnings around the JSON.
    start = _START.search(text)
    if not start:
        raise BadReport('has no JSON object with a "card0" in it')
    try:
        document, end = json.JSONDecoder().raw_decode(text, start.start())
    except (ValueError, RecursionError) as error:
        raise BadReport(f"is cut off or is not valid JSON ({error})") from None
    if _START.search(text, end):
        raise BadReport("holds more than one report")
    return {
        name: {
            key.lower(): value
            for key, raw in section.items()
            if isinstance(raw, str | int | float) and (value := known(str(raw)))
        }
        for name, section in document.items()
        if isinstance(section, dict)
    }


def merged(first: Sections, second: Sections) -> Sections:
    return {name: {**first.get(name, {}), **second.get(name, {})} for name in {**first, **second}}


def rocm_gpus(sections: Sections) -> list[Gpu]:
    system = sections.get("system", {})
    cards = {name: _gpu(values, system) for name, values in sections.items() if _CARD.fullmatch(name)}
    if not cards:
        raise BadReport("lists no card")
    gpus = identified(cards)
    links: dict[str, dict[str, str]] = {name: {} for name in gpus}
    for key, link in system.items():
        # Each pair is listed once. XXXX is rocm-smi's word for a type that it does not know.
        if (pair := _LINK.fullmatch(key)) and link != "XXXX":
            one, other = f"card{pair[1]}", f"card{pair[2]}"
            if one != other and one in gpus and other in gpus:
                links[one][gpus[other].id] = links[other][gpus[one].id] = link
    return [replace(gpu, links=dict(sorted(links[name].items()))) for name, gpu in gpus.items()]


def _gpu(values: Mapping[str, str], system: Mapping[str, str]) -> Gpu:
    unique_id = values.get("unique id", "")
    used_bytes = whole_number(values.get("vram total used memory (b)"))
    return Gpu(
        id="",
        vendor="amd",
        uuid=unique_id if unique_id.removeprefix("0x").strip("0") else None,
        model=values.get("card series") or values.get("device name") or values.get("card model"),
        driver_version=system.get("driver version"),
        memory_mib=(whole_number(values.get("vram total memory (b)")) or 0) // MIB or None,
        pci_address=pci_address(values.get("pci bus")),
        numa_node=_numa_node(values),
        utilization_percent=whole_number(values.get("gpu use (%)")),
        memory_used_mib=None if used_bytes is None else used_bytes // MIB,
        temperature_celsius=first_measure(
            values.get(f"temperature (sensor {at}) (c)") for at in ("edge", "junction")
        ),
        power_watts=first_measure(
            values.get(f"{kind} graphics package power (w)") for kind in ("average", "current socket")
        ),
    )


def _numa_node(values: Mapping[str, str]) -> int | None:
    # "Numa Node" is 0 even on a machine without NUMA. The affinity is then -1, unsigned in old releases.
    node = whole_number(values.get("(topology) numa affinity"))
    return None if node == 2**32 - 1 else node
