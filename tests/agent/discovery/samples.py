"""Small reports of our own, in the vendors' formats."""

import json


def card(name, bus, minor, extra=""):
    return f"""
    <gpu id="00000000:{bus}:00.0">
        <product_name>Example 80GB</product_name>
        <uuid>{name}</uuid>
        <minor_number>{minor}</minor_number>
        <fb_memory_usage><total>81920 MiB</total></fb_memory_usage>
        <utilization><gpu_util>7 %</gpu_util></utilization>
        {extra}
    </gpu>"""


def nvidia_xml(*cards):
    return f"""<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
    <driver_version>570.1</driver_version>{"".join(cards)}
</nvidia_smi_log>
"""


def amd_card(bus, unique_id="N/A"):
    return {
        "Card Series": "Example Instinct",
        "Unique ID": unique_id,
        "PCI Bus": f"0000:{bus}:00.0",
        "VRAM Total Memory (B)": str(64 * 2**30),
        "GPU use (%)": "3",
    }


def rocm_json(*cards, system=None):
    sections = {f"card{index}": values for index, values in enumerate(cards)}
    return json.dumps(sections | ({"system": system} if system else {}), indent=1)


def xid_line(bus, code, message="pid=1, name=train"):
    return f"[  812.402113] NVRM: Xid (PCI:0000:{bus}:00): {code}, {message}\n"


A, B, C = card("GPU-a", "1B", 2), card("GPU-b", "9B", 0), card("GPU-c", "DB", 1)
NVIDIA = nvidia_xml(A, B, C)
MATRIX = (
    "\t\x1b[4mGPU0\tGPU1\tGPU2\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\n"
    "GPU0\t X \tNV4\tSYS\tPIX\t0-7\t0\t\tN/A\n"
    "GPU1\tNV4\t X \tNODE\tSYS\t8-15,24\t1\t\tN/A\n"
    "GPU2\tSYS\tNODE\t X \tSYS\tN/A\tN/A\t\tN/A\n"
    "NIC0\tPIX\tSYS\tSYS\t X \n"
    "\nNIC Legend:\n\n  NIC0: mlx5_4\n"
)
AMD = rocm_json(amd_card("C3", "0xabc"), amd_card("2F"))
AMD_TOPOLOGY = rocm_json(
    {"(Topology) Numa Node": "1", "(Topology) Numa Affinity": "1"},
    {"(Topology) Numa Node": "0", "(Topology) Numa Affinity": "4294967295"},
    system={"(Topology) Link type between DRM devices 0 and 1": "XGMI"},
)
LOG = "[    0.000000] Linux version 6.1.0\n" + xid_line("9b", 119)
