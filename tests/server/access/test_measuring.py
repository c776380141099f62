"""The metrics of a real sandbox."""

import pytest

from gpuaas.agent.drivers.sandbox import cpu_use, memory_use
from tests.rigs.cloud import until

HOG = "held = b'x' * 64 * 2**20\nwhile True: pass"


@pytest.mark.parametrize("with_cgroups", [True, False])
async def test_a_busy_command_shows_its_cpu_and_memory(node, alice, monkeypatch, with_cgroups):
    if not with_cgroups:
        monkeypatch.setattr(cpu_use, "used_seconds", lambda _, init: cpu_use._of_processes(init))
        monkeypatch.setattr(memory_use, "used_bytes", lambda _, init: memory_use._of_processes(init))
    job = await alice.allocate(0, sku="cpu", command=["/usr/bin/python3", "-c", HOG])

    async def with_its_memory():
        found = await alice.get(f"allocations/{job['id']}/metrics")
        return [sample for sample in found["samples"] if sample["memory_mib"] >= 64]

    [sample, *_] = await until(with_its_memory)
    assert sample["memory_mib"] < 128
    assert 0 < sample["cpu_millis"] < 1200
    assert sample["gpus"] == []
