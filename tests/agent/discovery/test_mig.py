"""Cutting a card and granting its parts, against a mock nvidia-smi."""

import pytest

from gpuaas.agent import units
from gpuaas.agent.discovery.nvidia_mig import with_names
from gpuaas.agent.discovery.tool import Output, ToolFailed
from gpuaas.agent.recuts import Recuts
from gpuaas.wire.hardware import Gpu, MigDevice
from gpuaas.wire.parts import can_be_granted
from gpuaas.wire.tasks import Recut
from tests.rigs.mig import MigMachine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return MigMachine(tmp_path / "machine", monkeypatch)


async def test_a_profile_that_the_card_lacks_is_refused_before_anything_is_destroyed(machine):
    machine.cut_by_hand({1: "1g.10gb"})
    with pytest.raises(ToolFailed, match=r"no profile 1g\.5gb\. It has 1g\.10gb, 2g\.20gb"):
        await machine.cut("GPU-a", ["1g.5gb"])
    assert machine.card()["instances"] == [[1, "1g.10gb"]]


async def test_instances_that_do_not_fit_give_the_tools_own_words(machine):
    with pytest.raises(ToolFailed, match='said: "Failed to create GPU instances: Insufficient Resources'):
        await machine.cut("GPU-a", ["3g.40gb", "3g.40gb", "1g.10gb"])


async def test_a_card_without_mig_can_only_be_whole(machine):
    machine.set(mig=None, pending=None)
    with pytest.raises(ToolFailed, match="does not support MIG"):
        await machine.cut("GPU-a", ["1g.10gb"])
    await machine.cut("GPU-a", [])


async def test_an_order_that_comes_twice_cuts_once(machine):
    recuts = Recuts(machine.cut)
    for _ in range(2):
        recuts.order(Recut("order", "device", "GPU-a", ["1g.10gb"]))
        assert (await recuts.carry_out())["GPU-a"].error is None
    assert machine.card()["instances"] == [[1, "1g.10gb"]]


async def test_only_what_a_card_offers_now_is_granted(machine):
    machine.cut_by_hand({1: "3g.40gb"})
    gpus = {gpu.id: gpu for gpu in (await machine.scan()).gpus}
    offered = ["GPU-a/3g.40gb-1", "GPU-b", "GPU-b/share-1-of-2"]
    not_offered = ["GPU-a", "GPU-a/share-1-of-2", "GPU-a/1g.10gb-1", "GPU-b/3g.40gb-1", "GPU-c"]
    assert list(units.resolve(gpus, offered + not_offered)) == offered


def test_instances_that_share_memory_or_have_no_name_are_not_granted():
    instances = [MigDevice(index=index, device_files=["cap"]) for index in range(3)]
    card = Gpu(id="GPU-a", uuid="GPU-a", vendor="nvidia", mig_devices=instances)
    text = """GPU 0: Example (UUID: GPU-a)
  MIG 1c.3g.40gb  Device  0: (UUID: MIG-x)
  MIG 1g.10gb+me  Device  1: (UUID: MIG-GPU-a/7/0)
"""
    [named] = with_names([card], Output("nvidia-smi -L", 0, text, ""))
    assert [can_be_granted(named, each) for each in named.mig_devices] == [False, True, False]
    with pytest.raises(ToolFailed, match="exited with code 9"):
        with_names([card], Output("nvidia-smi -L", 9, "", ""))
