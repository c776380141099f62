"""Asks rocm-smi about this machine."""

from gpuaas.agent.discovery.cards import Findings
from gpuaas.agent.discovery.rocm_json import merged, parse_sections, rocm_gpus
from gpuaas.agent.discovery.text import BadReport
from gpuaas.agent.discovery.tool import Tool, ToolFailed

_FACTS = (
    "--showproductname --showuniqueid --showbus --showuse --showtemp --showpower --showdriverversion "
    "--showmeminfo vram --json"
)


async def find_amd_gpus(tool: Tool) -> Findings:
    deadline = tool.deadline()
    report = await tool.run(*_FACTS.split(), deadline=deadline)
    try:
        facts = parse_sections(report.stdout)
        gpus = rocm_gpus(facts)
    except BadReport as error:
        raise report.failure(error) from None

    warnings = []
    try:
        topology = await tool.run("--showtopo", "--json", deadline=deadline)
        try:
            gpus = rocm_gpus(merged(facts, parse_sections(topology.stdout)))
        except BadReport as error:
            raise topology.failure(error) from None
    except ToolFailed as error:
        warnings.append(f"The AMD GPUs' links are unknown: {error}")

    # An index would name another card after the next fault or boot.
    nameless = [gpu.id for gpu in gpus if not gpu.uuid and not gpu.pci_address]
    warnings += [f"{name} is left out: rocm-smi gives neither its id nor its address." for name in nameless]
    return Findings([gpu for gpu in gpus if gpu.id not in nameless], warnings)
