import pytest
from msgspec.structs import replace

from gpuaas.agent import activity as activity_module
from gpuaas.agent.activity import Activity
from gpuaas.agent.drivers.sandbox.cpu_use import CpuUse
from gpuaas.wire.hardware import Gpu, Inventory
from tests.agent.drivers.rig import make_spec
from tests.fakes.driver import ScriptedDriver
from tests.rigs.cloud import StoppedClock

CARD = Gpu(id="GPU-0", vendor="nvidia", utilization_percent=0)


class Node:
    def __init__(self, folder):
        self.clock = StoppedClock()
        self.driver = ScriptedDriver(folder, self.clock)
        self.activity = Activity(lambda: self.driver.started)

    def scan(self, *gpus, **fields):
        self.activity.scanned(Inventory(hostname="n", cpus=1, memory_mib=1, disk_mib=1, gpus=gpus, **fields))

    async def start(self, *gpu_ids):
        return await self.driver.start(make_spec(None, gpu_ids=gpu_ids), [])

    def idle_after(self, seconds):
        self.clock.advance(seconds=seconds)
        idle = self.activity.idle_seconds()
        return [idle.get(workload.id) for workload in self.driver.started]


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


async def test_a_gpu_is_busy_until_a_scan_shows_it_idle_and_only_for_its_holders(node):
    other, fake = replace(CARD, id="GPU-1"), Gpu(id="FAKE-0", vendor="fake")
    node.scan(CARD, other, fake)
    for gpu_ids in (["GPU-0", "GPU-1"], ["GPU-0/share-1"], ["GPU-1"], ["FAKE-0"], []):
        await node.start(*gpu_ids)
    assert node.idle_after(60) == [60] * 5

    node.scan(replace(CARD, utilization_percent=1), other, fake)
    assert node.idle_after(60) == [0, 0, 120, 120, 120]

    node.scan(CARD, other, fake)
    assert node.idle_after(10) == [10, 10, 130, 130, 130]


@pytest.mark.parametrize(
    ("gpus", "stale"),
    [
        ([replace(CARD, utilization_percent=None)], {}),
        ([replace(CARD, mig_enabled=True)], {}),
        ([CARD], {"nvidia": "It hangs."}),
        ([], {}),
    ],
)
async def test_time_with_an_unknown_load_is_never_idle(node, gpus, stale):
    node.scan(*gpus, stale=stale)
    await node.start("GPU-0")
    assert node.idle_after(600) == [None]

    node.scan(CARD)
    assert node.idle_after(10) == [10]


async def test_keep_alives_are_not_activity_and_data_is(node, monkeypatch):
    monkeypatch.setattr(activity_module.time, "monotonic", lambda: node.clock.now().timestamp())
    workload = await node.start()
    node.clock.advance(seconds=50)
    traffic = node.activity.connected(workload)

    for _ in range(100):
        node.clock.advance(seconds=5)
        traffic.count(100)
    assert node.idle_after(0) == [500]

    traffic.count(600)
    assert node.idle_after(1) == [1]


def test_a_trickle_of_cpu_is_idle_and_a_burst_in_a_long_gap_is_not():
    use = CpuUse()

    assert use.idle_seconds(10, used_seconds=0.4) == 10
    assert use.idle_seconds(20, used_seconds=1) == 0
    assert use.idle_seconds(20.1, used_seconds=1.01) == pytest.approx(0.1)
    assert use.idle_seconds(3620, used_seconds=11) == 0
