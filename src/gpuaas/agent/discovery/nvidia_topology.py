"""Reads `nvidia-smi topo -m` and `nvidia-smi nvlink --status`."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpuaas.agent.discovery.text import BadReport, known, whole_number
from gpuaas.wire.hardware import Gpu

_GPU = re.compile(r"GPU[0-9]+")
_LINK = re.compile(r"X|NV[0-9]+|[A-Z][A-Z0-9]{2,3}|N/A")
_CPU_LIST = re.compile(r"[0-9][0-9,-]*")
_NIC_NAME = re.compile(r"\s*(NIC[0-9]+):\s+(\S+)\s*")
_STATUS_GPU = re.compile(r"\s*GPU ([0-9]+): .*\(UUID: ([^)\s]{1,80})\)\s*")
_STATUS_LINK = re.compile(r"\s*Link [0-9]+: (<inactive>|[0-9.]+ GB/s)\s*")


class NvLinks(Struct, frozen=True, kw_only=True):
    uuid: str
    active: int
    inactive: int


class Topology(Struct, frozen=True, kw_only=True):
    gpus: list[str]
    """nvidia-smi's labels (`GPU0`), in the order of the rows below. What the report lacks is empty."""
    nics: list[str] = []
    matrix: list[list[str]] = []
    nic_matrix: list[list[str]] = []
    cpu_affinity: list[str | None] = []
    numa_nodes: list[int | None] = []
    nvlinks: list[NvLinks] = []


def parse_topology(text: str) -> Topology:
    lines = text.splitlines()
    for number, line in enumerate(lines):
        words = line.split(maxsplit=1)
        if words and _GPU.fullmatch(words[0]) and "X" not in line.split():
            return _matrix(line, lines[number + 1 :])
    return _nvlink_status(lines)


def with_topology(gpus: Sequence[Gpu], topology: Topology) -> list[Gpu]:
    """The matrix names cards only by index, so `gpus` must be all of them, in index order."""
    if not topology.matrix:
        return list(gpus)
    if len(gpus) != len(topology.gpus):
        raise BadReport(f"has a matrix of {len(topology.gpus)}, but the NVIDIA GPUs number {len(gpus)}")
    peers = [gpu.id for gpu in gpus] + topology.nics
    linked = []
    for row, gpu in enumerate(gpus):
        cells = zip(peers, topology.matrix[row] + topology.nic_matrix[row], strict=True)
        numa_node = topology.numa_nodes[row]
        linked.append(
            replace(
                gpu,
                links={peer: link for peer, link in sorted(cells) if peer != gpu.id and known(link)},
                cpu_affinity=topology.cpu_affinity[row] or gpu.cpu_affinity,
                numa_node=gpu.numa_node if numa_node is None else numa_node,
            )
        )
    return linked


def _matrix(header: str, lines: Sequence[str]) -> Topology:
    # Pasting turns the tabs into spaces, so columns are counted, never measured.
    titles = " ".join(header.split())
    columns = re.split(r"CPU Affinity|NUMA Affinity|GPU NUMA ID", titles)[0].split()
    gpus = [column for column in columns if _GPU.fullmatch(column)]
    affinities = [title for title in ("CPU Affinity", "NUMA Affinity") if title in titles]
    rows: dict[str, list[str]] = {}
    for label, *cells in filter(None, map(str.split, lines)):
        if rows.setdefault(label, cells) != cells and label in gpus:
            raise BadReport(f"has two different rows for {label}")

    links, cpus, numa_nodes = [], [], []
    for position, gpu in enumerate(gpus):
        cells = rows.get(gpu, [])
        row, rest = cells[: len(columns)], dict(zip(affinities, cells[len(columns) :], strict=False))
        ends_the_file = lines and lines[-1].split()[:1] == [gpu]
        if len(row) < len(columns) or (ends_the_file and len(rest) < len(affinities)):
            raise BadReport(f"is cut off: the row for {gpu} is missing or short")
        if row[position] != "X" or not all(map(_LINK.fullmatch, row)):
            raise BadReport(f"has a row for {gpu} that does not fit its header")
        links.append(row)
        cpus.append(match[0] if (match := _CPU_LIST.fullmatch(rest.get("CPU Affinity", ""))) else None)
        numa_nodes.append(whole_number(rest.get("NUMA Affinity")))

    names = {match[1]: match[2] for line in lines if (match := _NIC_NAME.fullmatch(line))}
    return Topology(
        gpus=gpus,
        nics=[names.get(nic, nic) for nic in columns[len(gpus) :]],
        matrix=[row[: len(gpus)] for row in links],
        nic_matrix=[row[len(gpus) :] for row in links],
        cpu_affinity=cpus,
        numa_nodes=numa_nodes,
    )


def _nvlink_status(lines: Sequence[str]) -> Topology:
    cards: list[tuple[str, str, list[bool]]] = []
    for number, line in enumerate(lines, start=1):
        if card := _STATUS_GPU.fullmatch(line):
            cards.append((f"GPU{card[1]}", card[2], []))
        elif cards and (link := _STATUS_LINK.fullmatch(line)):
            cards[-1][2].append(link[1] != "<inactive>")
        elif cards and line.split()[:1] in (["Link"], ["GPU"]):
            raise BadReport(f"is cut off or damaged at line {number}")
    if not cards:
        raise BadReport("has neither a matrix of GPUs nor their NVLink status")
    return Topology(
        gpus=[label for label, _, _ in cards],
        nvlinks=[NvLinks(uuid=uuid, active=sum(up), inactive=up.count(False)) for _, uuid, up in cards],
    )
