from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from gpuaas.agent import sampling
from gpuaas.agent.drivers.base import Use
from gpuaas.server.allocations import metrics, series
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.protocol import GpuUse, Sample
from tests.rigs.cloud import gpus, until

MIB = 2**20


async def samples(api, job, **query):
    return (await api.get(f"allocations/{job['id']}/metrics", params=query))["samples"]


async def sample_after(cloud, job, seconds):
    cloud.clock.advance(seconds=seconds)

    async def newest():
        return await samples(cloud.alice, job, since=cloud.clock.now().isoformat())

    [sample] = await until(newest)
    return sample


@pytest.mark.settings(heartbeat_seconds=0.3)
async def test_a_job_shows_its_own_use_and_never_that_of_its_gpus_last_tenant(cloud, alice):
    cards = [replace(card, utilization_percent=99, memory_used_mib=7) for card in gpus(2)]
    node = await cloud.add_node(cards=cards)
    job = await alice.allocate(2)
    workload = node.workload(job)
    assert await samples(alice, job) == []
    cards[:] = [
        replace(cards[0], utilization_percent=80, memory_used_mib=4096),
        replace(cards[1], utilization_percent=None, memory_used_mib=None),
    ]

    workload.used = Use(cpu_seconds=1, memory_bytes=100 * MIB)
    first = await sample_after(cloud, job, 2)
    assert (first["cpu_millis"], first["memory_mib"], first["gpus"]) == (500, 100, [])

    await node.probe()
    workload.used = Use(cpu_seconds=21, memory_bytes=300 * MIB)
    second = await sample_after(cloud, job, 10)
    assert (second["cpu_millis"], second["memory_mib"]) == (2000, 300)
    assert second["gpus"] == [{"id": "GPU-0", "utilization_percent": 80, "memory_used_mib": 4096}]

    workload.finish()
    await alice.reaches(job, "released")
    found = await alice.get(f"allocations/{job['name']}/metrics")
    assert found["samples"] == [first, second]
    assert (found["cpu_millis"], found["memory_mib"]) == (job["cpu_millis"], job["memory_mib"])


@pytest.mark.settings(heartbeat_seconds=0.3)
async def test_a_fake_gpu_has_no_figures(cloud, alice):
    node = await cloud.add_node(cards=[Gpu(id="FAKE-0", vendor="fake", utilization_percent=5)])
    job = await alice.allocate()
    await node.probe()
    node.workload(job).used = Use(0, MIB)

    assert (await sample_after(cloud, job, 2))["gpus"] == []


@pytest.mark.settings(heartbeat_seconds=300)
async def test_the_first_sample_does_not_wait_for_a_heartbeat(cloud, node, alice, monkeypatch):
    monkeypatch.setattr(sampling, "FIRST_AFTER_SECONDS", 0)
    node.driver.may_reply.clear()
    job = await alice.request()
    await until(lambda: node.driver.started)
    node.workload(job).used = Use(2, MIB)
    cloud.clock.advance(seconds=2)
    node.driver.may_reply.set()

    [sample] = await until(lambda: samples(alice, job))
    assert sample["cpu_millis"] == 1000


async def test_a_long_run_is_thinned_but_keeps_its_mean_its_peak_and_its_latest_samples(
    cloud, node, alice, monkeypatch
):
    monkeypatch.setattr(series, "MOST_POINTS", 20)
    job = await alice.allocate()
    rows = await cloud.db.rows("SELECT * FROM allocations")
    for beat in range(400):
        cloud.clock.advance(seconds=10)
        sample = Sample(
            cpu_millis=beat % 2 * 1000, memory_mib=900 if beat == 7 else 1, gpus=[GpuUse(50, 8)] * 9
        )
        await metrics.record(cloud.db, rows, {rows[0]["attempt_id"]: sample})

    whole = await alice.get(f"allocations/{job['id']}/metrics")
    assert (whole["step"], len(whole["samples"])) == (320, pytest.approx(13, abs=1))
    assert {sample["cpu_millis"] for sample in whole["samples"][1:-1]} == {500}
    assert max(sample["memory_mib"] for sample in whole["samples"]) == 900
    assert whole["samples"][1]["gpus"] == [
        {"id": job["gpu_ids"][0], "utilization_percent": 50, "memory_used_mib": 8}
    ]
    latest = await samples(alice, job, since=(cloud.clock.now() - timedelta(seconds=30)).isoformat())
    assert [sample["cpu_millis"] for sample in latest] == [0, 1000, 0, 1000]
    assert datetime.fromisoformat(latest[-1]["at"]) == cloud.clock.now()
    assert await cloud.db.value("SELECT length(history || recent) FROM attempt_metrics") < 3500
