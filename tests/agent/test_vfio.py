"""The real VFIO and disk code, in a guest with an emulated IOMMU. A network card stands in for a GPU.

Only the guest collects the `guest_test_*` functions.
"""

import asyncio
import os
import subprocess
from pathlib import Path

import pytest

from gpuaas.agent import nvme
from gpuaas.agent.discovery import Discovery, passthrough
from gpuaas.agent.drivers.slices import vfio
from gpuaas.agent.pci import SYSFS, Function, functions
from gpuaas.wire.hardware import Gpu

CARD, ITS_SOUND, CROWDED, ITS_NEIGHBOUR = "0000:01:00.0", "0000:01:00.1", "0000:04:01.0", "0000:04:02.0"
KERNEL_OPTIONS = "intel_iommu=on"


def machine(folder):
    for name in ("blank", "used"):
        with (folder / name).open("wb") as disk:
            disk.truncate(16 << 20)
    ports = [f"pcie-root-port,id=port{n},chassis={n},addr={n + 8:x}" for n in range(1, 7)]
    devices = [
        "intel-iommu,caching-mode=on",
        *ports,
        "e1000e,bus=port1,addr=0.0,multifunction=on,romfile=",
        "e1000e,bus=port1,addr=0.1,romfile=",
        "nvme,bus=port2,serial=blank,drive=blank",
        "pcie-pci-bridge,id=bridge,bus=port3",
        "e1000,bus=bridge,addr=1,romfile=",
        "e1000,bus=bridge,addr=2,romfile=",
        "nvme,bus=port4,serial=used,drive=used",
        "ati-vga,bus=port5,romfile=",
    ]
    drives = [f"file={folder / name},id={name},if=none,format=raw" for name in ("blank", "used")]
    pairs = [*(("-device", each) for each in devices), *(("-drive", each) for each in drives)]
    return ["-machine", "q35", *(word for pair in pairs for word in pair)]


@pytest.fixture(scope="module", autouse=True)
def drivers():
    subprocess.run(["modprobe", "--all", "e1000e", "nvme", "crc32c_generic", "ext4"], check=True)
    subprocess.run(["modprobe", "vfio_iommu_type1", "allow_unsafe_interrupts=1"], check=True)


def group_of(address):
    return passthrough.card_group(Gpu(id="card", vendor="nvidia", pci_address=address), SYSFS)


async def guest_test_a_card_goes_to_vfio_with_its_whole_group_and_comes_back_reset(monkeypatch):
    group = group_of(CARD)
    assert (group.functions, group.pci_id, group.blockers) == ([CARD, ITS_SOUND], "8086:10d3", [])
    with pytest.raises(OSError, match=f"also holds {ITS_SOUND}, which was not approved"):
        vfio.drivers_of([CARD])
    drivers = vfio.drivers_of(group.functions)
    assert drivers == {CARD: "e1000e", ITS_SOUND: "e1000e"}

    await vfio.take(group.functions)

    number = (Function(CARD).folder / "iommu_group").resolve().name
    assert [Function(each).driver for each in drivers] == ["vfio-pci"] * 2 and Path(
        "/dev/vfio", number
    ).exists()
    resets, real_reset = [], vfio.reset

    async def failing_once(function):
        resets.append(function.address)
        if len(resets) == 1:
            raise OSError("busy")
        await real_reset(function)

    monkeypatch.setattr(vfio, "reset", failing_once)
    for _ in range(2):
        await vfio.give_back(drivers)
        assert (
            vfio.drivers_of(group.functions) == drivers and Function(CARD).read("driver_override") == "(null)"
        )
    assert resets[:2] == [CARD, CARD] and not Path("/dev/vfio", number).exists()


async def guest_test_a_card_that_its_driver_does_not_take_back_is_no_proof(monkeypatch):
    monkeypatch.setattr(vfio, "_PAUSES_SECONDS", (0,))
    await vfio.take([CARD, ITS_SOUND])

    with pytest.raises(OSError, match=f"{CARD}: absent did not take it"):
        await vfio.give_back({CARD: "absent", ITS_SOUND: "e1000e"})

    assert Function(ITS_SOUND).driver == "e1000e"
    await vfio.give_back({CARD: "e1000e"})


def guest_test_a_card_that_shares_its_group_has_a_blocker():
    assert f"also holds {ITS_NEIGHBOUR}" in group_of(CROWDED).blockers[0]


async def guest_test_a_gpu_that_is_kept_on_vfio_is_found_without_its_vendors_tool(tmp_path):
    [card] = [each for each in functions(SYSFS) if passthrough.vendor_of(each) == "amd"]
    assert (await Discovery(tmp_path).scan()).gpus == []
    await vfio.take([card.address])

    found = await Discovery(tmp_path).scan()

    assert [(gpu.id, gpu.vfio_only) for gpu in found.gpus] == [(card.address, True)]
    assert found.passthrough.cards[card.address].functions == [card.address]
    lent = Gpu(id="0xabc", vendor="amd", pci_address=card.address)
    assert (await Discovery(tmp_path, lent=lambda: {lent.id: lent}).scan()).gpus == [lent]


async def guest_test_only_a_blank_disk_is_proposed_and_a_mounted_one_is_never_wiped(tmp_path):
    while len(nvme.listed()) < 2:
        await asyncio.sleep(0.1)
    names = {(folder / "device/serial").read_text().strip(): wwid for wwid, folder in nvme.listed().items()}
    used = nvme.device(names["used"])
    subprocess.run(["mke2fs", "-q", used], check=True)
    subprocess.run(["mount", "-t", "ext4", used, tmp_path], check=True)

    disks = {disk.id: (disk.size_mib, bool(disk.blockers)) for disk in passthrough.survey([], SYSFS).disks}

    assert disks == {names["blank"]: (16, False), names["used"]: (16, True)}
    with pytest.raises(OSError, match="is mounted or in use"):
        await nvme.wipe(names["used"])
    assert os.path.ismount(tmp_path) and (tmp_path / "lost+found").exists()
    subprocess.run(["umount", tmp_path], check=True)
    await nvme.wipe(names["used"])
    assert not used.read_bytes().strip(b"\0")
