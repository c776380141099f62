"""What the agent would make of reports that someone saved."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from gpuaas.agent.discovery.cards import in_bus_order
from gpuaas.agent.discovery.nvidia_topology import Topology, parse_topology, with_topology
from gpuaas.agent.discovery.nvidia_xml import parse_nvidia_xml, with_lost_gpus
from gpuaas.agent.discovery.rocm_json import parse_sections, rocm_gpus
from gpuaas.agent.discovery.text import MIB, REPORT_LIMIT_MIB, BadReport, decode
from gpuaas.agent.discovery.xids import Xid, parse_xids, with_xids
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.problem import Problem

KERNEL_LOG_LIMIT_MIB = 64

T = TypeVar("T")


class Reports(Struct, frozen=True, kw_only=True):
    gpus: list[Gpu]
    topology: Topology | None = None
    xids: list[Xid] = []
    warnings: list[str] = []
    """Where the reports do not fit each other."""


def read_reports(
    *,
    nvidia_smi_xml: Path | None = None,
    rocm_smi_json: Path | None = None,
    topology: Path | None = None,
    kernel_log: Path | None = None,
    gpus: Sequence[Gpu] = (),
) -> Reports:
    """`gpus` are this machine's. They stand in when neither vendor's report is given."""
    if nvidia_smi_xml or rocm_smi_json:
        gpus = []
    nvidia = [gpu for gpu in gpus if gpu.vendor == "nvidia"]
    others = [gpu for gpu in gpus if gpu.vendor != "nvidia"]
    if nvidia_smi_xml:
        nvidia = _read(nvidia_smi_xml, _nvidia_gpus, "nvidia-smi -q -x")
    if rocm_smi_json:
        others = _read(rocm_smi_json, _amd_gpus, "rocm-smi -a --showmeminfo vram --showtopo --json")
    layout = _read(topology, parse_topology, "nvidia-smi topo -m") if topology else None
    xids = _read(kernel_log, parse_xids, "dmesg", KERNEL_LOG_LIMIT_MIB) if kernel_log else []

    warnings = []
    if layout and (nvidia or others):
        try:
            nvidia = with_topology(nvidia, layout)
        except BadReport as error:
            warnings.append(f"{topology} {error}, so its links were not applied. Is it from another machine?")
    if nvidia or others:
        strangers = {xid.pci_address for xid in xids} - {gpu.pci_address for gpu in nvidia}
        warnings += [
            f"{kernel_log} has Xids for {at}, where no NVIDIA GPU is listed." for at in sorted(strangers)
        ]
    return Reports(
        gpus=[with_xids(gpu, xids) for gpu in in_bus_order(nvidia) + in_bus_order(others)],
        topology=layout,
        xids=xids,
        warnings=warnings,
    )


def _nvidia_gpus(text: str) -> list[Gpu]:
    try:
        return with_lost_gpus(parse_nvidia_xml(text), text)
    except BadReport as error:
        if lost := with_lost_gpus([], text):
            raise BadReport(f"{error}, because nvidia-smi could not reach the GPU at {lost[0].id}") from None
        raise


def _amd_gpus(text: str) -> list[Gpu]:
    return rocm_gpus(parse_sections(text))


def _read(path: Path, parse: Callable[[str], T], command: str, limit_mib: int = REPORT_LIMIT_MIB) -> T:
    try:
        # Counted as it is read, because a pipe has no size.
        with path.open("rb") as file:
            data = file.read(limit_mib * MIB + 1)
    except OSError as error:
        raise Problem(f"Cannot read {path}: {error.strerror}.") from None
    try:
        if len(data) > limit_mib * MIB:
            raise BadReport(f"is larger than the limit of {limit_mib} MiB")
        text = decode(data)
        if not text.strip():
            raise BadReport("is empty")
        return parse(text)
    except BadReport as error:
        raise Problem(f"{path} {error}. It should hold the output of `{command}`, as UTF-8 text.") from None
