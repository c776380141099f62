"""A mock nvidia-smi, and a CUDA library of a few lines whose GPU is plain memory."""

import asyncio
import os
import subprocess

import pytest

from gpuaas.agent.chores import ChoreFailed
from gpuaas.agent.discovery import Discovery
from gpuaas.agent.discovery.reports import read_reports
from gpuaas.agent.gpu_checks import GpuChecks
from gpuaas.agent.kernel_log import KernelLog
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.tasks import CheckGpu
from tests.rigs.components import require_programs, shared_data

CUDA = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return strcmp(getenv("CUDA_VISIBLE_DEVICES"), "GPU-a") ? 100 : 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *free = *total = 8 << 20; return 0; }
int cuMemAlloc_v2(void **at, size_t size) { return !(*at = malloc(size)); }
int cuMemsetD32_v2(unsigned *at, unsigned value, size_t count) { while (count--) *at++ = value; return 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return !memcpy(to, from, size); }
int cuMemcpyDtoD_v2(char *to, char *from, size_t size) {
    memcpy(to, from, size);
    if (getenv("STUCK_BIT") && to > from) to[size - 1] |= 2;
    return 0;
}
"""
REPORT = """<nvidia_smi_log><gpu id="00000000:01:00.0"><uuid>GPU-a</uuid><minor_number>0</minor_number>
<remapped_rows><remapped_row_pending>$(cat $0.pending)</remapped_row_pending></remapped_rows></gpu></nvidia_smi_log>"""


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """Its card has a row to remap, until it is reset."""
    (tool := tmp_path / "nvidia-smi").write_text(f"""#!/bin/sh
case "$*" in
'-q -x') [ ! -e $0.lost ] || exit 6; cat <<END\n{REPORT}\nEND\n;;
'--gpu-reset -i GPU-a') [ ! -e $0.busy ] || {{ echo 'In use by another client'; exit 255; }}; echo No >$0.pending;;
*) exit 2;;
esac""")
    tool.chmod(0o755)
    tool.with_suffix(".pending").write_text("Yes")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    return tool


async def check(tool, command=None, *, reset=True):
    task = CheckGpu(subject_id="", gpu_id="GPU-a", reset=reset, load_seconds=0)
    await GpuChecks(Discovery(tool.parent).scan, command, asyncio.Lock(), KernelLog()).check(task)


async def test_a_card_passes_only_after_its_reset_and_with_memory_that_holds(tool, monkeypatch):
    require_programs("cc")
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tool.with_name("libcuda.so.1")]
    subprocess.run(compiler, input=CUDA, text=True, check=True)
    with pytest.raises(ChoreFailed, match="waiting to be remapped"):
        await check(tool, reset=False)

    await check(tool)

    monkeypatch.setenv("STUCK_BIT", "1")
    with pytest.raises(ChoreFailed, match="lost the pattern 0x55555555 at 2 MiB"):
        await check(tool)


async def test_a_refused_reset_the_operators_own_test_or_a_fault_under_load_fails_it(tool):
    await check(tool, '[ "$GPUAAS_GPU_ID $GPUAAS_LOAD_SECONDS" = "GPU-a 0" ]')
    with pytest.raises(ChoreFailed, match="under load: too hot"):
        await check(tool, "echo too hot; exit 1")
    with pytest.raises(ChoreFailed, match="waiting to be remapped"):
        await check(tool, f"echo Yes >{tool}.pending")
    tool.with_suffix(".busy").touch()
    with pytest.raises(ChoreFailed, match="In use by another client"):
        await check(tool)


async def test_a_node_whose_only_card_is_in_a_slice_has_lost_nothing(tool):
    lent = {}
    discovery = Discovery(tool.parent, lent=lambda: lent)
    await discovery.scan()
    lent["GPU-a"] = Gpu(id="GPU-a", vendor="nvidia", pci_address="0000:01:00.0")
    tool.with_suffix(".lost").touch()

    found = await discovery.scan()

    assert (found.gpus, found.stale) == ([lent["GPU-a"]], {})


def test_recorded_reports_give_temperature_power_and_ecc_and_what_they_lack_is_unknown():
    def first(**report):
        gpu = read_reports(**report).gpus[0]
        return gpu.temperature_celsius, gpu.power_watts, gpu.ecc_corrected, gpu.ecc_uncorrected

    assert first(nvidia_smi_xml=shared_data("nvidia-smi-xml/h100-x8.xml")) == (33, 70.93, 0, 0)
    assert first(nvidia_smi_xml=shared_data("nvidia-smi-xml/gt730-outdated.xml")) == (None,) * 4
    assert first(rocm_smi_json=shared_data("rocm-smi/mi100_rocm571.json")) == (31, 39, None, None)
