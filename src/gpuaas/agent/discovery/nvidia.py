"""Asks nvidia-smi about this machine."""

import asyncio
import re
from contextlib import suppress

from gpuaas.agent.discovery.cards import Findings, identified
from gpuaas.agent.discovery.nvidia_mig import with_names
from gpuaas.agent.discovery.nvidia_topology import parse_topology, with_topology
from gpuaas.agent.discovery.nvidia_xml import parse_nvidia_xml, with_lost_gpus
from gpuaas.agent.discovery.text import BadReport
from gpuaas.agent.discovery.tool import Output, Tool, ToolFailed
from gpuaas.wire.hardware import Gpu

_LISTED = re.compile(r"^GPU [0-9]+: .*\(UUID: (GPU-[\w-]+)\)", re.MULTILINE)


async def find_nvidia_gpus(tool: Tool) -> Findings:
    deadline = tool.deadline()
    report = await tool.run("-q", "-x", deadline=deadline)
    messages = f"{report.stdout}\n{report.stderr}"
    try:
        gpus = await _gpus(report)
    except ToolFailed as error:
        # Older drivers give up the whole report at the first card that they cannot reach.
        gpus = []
        if lost := with_lost_gpus([], messages):
            with suppress(ToolFailed):
                gpus = await _one_by_one(tool, deadline)
        if not gpus:
            raise ToolFailed(str(error), culprits=lost) from None

    if any(gpu.mig_devices for gpu in gpus):
        gpus = with_names(gpus, await tool.run("-L", deadline=deadline))
    warnings = []
    if gpus:
        try:
            gpus = _linked(gpus, await tool.run("topo", "-m", deadline=deadline))
        except ToolFailed as error:
            warnings.append(f"The NVIDIA GPUs' links are unknown: {error}")
    return Findings(with_lost_gpus(gpus, messages), warnings)


async def _gpus(report: Output) -> list[Gpu]:
    try:
        gpus = await asyncio.to_thread(parse_nvidia_xml, report.stdout)
    except BadReport as error:
        raise report.failure(error) from None
    if report.exit_code and not gpus:
        raise report.failure("lists no GPU")
    return gpus


async def _one_by_one(tool: Tool, deadline: float) -> list[Gpu]:
    """`-L` carries on past a lost card. All that it lists must answer, or a good one would seem gone."""

    async def ask(uuid: str) -> list[Gpu]:
        return await _gpus(await tool.run("-q", "-x", "-i", uuid, deadline=deadline))

    listing = await tool.run("-L", deadline=deadline)
    gpus = []
    for answer in await asyncio.gather(*map(ask, _LISTED.findall(listing.stdout)), return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        gpus += answer
    return list(identified({f"gpu{index}": gpu for index, gpu in enumerate(gpus)}).values())


def _linked(gpus: list[Gpu], matrix: Output) -> list[Gpu]:
    try:
        return with_topology(gpus, parse_topology(matrix.stdout))
    except BadReport as error:
        raise matrix.failure(error) from None
