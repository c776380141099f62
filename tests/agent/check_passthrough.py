"""A slice gets a real PCI device, in a guest that is itself emulated. Only `make test-slow` runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuaas.agent.pci import Function
from gpuaas.wire.hardware import Gpu
from tests.agent import test_vfio
from tests.agent.drivers.conftest import lan, new_agent, scratch  # noqa: F401
from tests.agent.drivers.machine import mount
from tests.agent.test_vfio import CARD, ITS_SOUND
from tests.rigs import libvirt
from tests.rigs.guest import run_in_guest


@pytest.mark.timeout(2400)
def test_a_slice_sees_the_card_that_it_is_given_and_the_node_gets_it_back(tmp_path, quick_guest):
    command = [
        *("env", f"QUICK_GUEST={quick_guest.folder}", sys.executable, "-m", "pytest", "--tb=short"),
        *(
            "--disable-plugin-autoload",
            "-p",
            "pytest_asyncio.plugin",
            "-p",
            "pytest_timeout",
            "--timeout=2000",
        ),
        *(f"--confcutdir={Path(__file__).parent}", "-o", "python_functions=guest_test_*", __file__),
    ]
    machine = {"machine": test_vfio.machine(tmp_path), "kernel_options": test_vfio.KERNEL_OPTIONS}

    result = run_in_guest(command, tmp_path, timeout_seconds=2200, **machine)

    assert result.returncode == 0 and "1 passed" in result.stdout, result.stdout


def guest_test_passthrough(request):
    subprocess.run(["modprobe", "--all", "e1000e", "tun", "vfio-pci", "vxlan"], check=True)
    Path("/sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts").write_text("Y")
    folder = Path(os.environ["QUICK_GUEST"])
    quick = libvirt.QuickGuest(libvirt.catalog_entry(folder / "guest.raw"), folder)
    private = request.getfixturevalue("scratch")
    Path("/dev/.all").mkdir()
    mount("devtmpfs", "/dev/.all", "devtmpfs")
    Path("/dev/vfio").symlink_to(".all/vfio")
    slot = {"functions": [CARD, ITS_SOUND], "pci_id": Function(CARD).pci_id}
    with libvirt.libvirtd(private, quick):
        agent = request.getfixturevalue("new_agent")(env={"SHAPE": "slice"})

        guest = agent.start(
            "grep -l 8086:10D3 /sys/bus/pci/devices/*/uevent | wc -l",
            [Gpu(id="card", vendor="amd", pci_address=CARD)],
            shape="gpu_slice",
            slice=libvirt.slice_spec(quick.image, slot, boot_seconds=1500),
        )

        assert Function(CARD).driver == "vfio-pci"
        assert guest.finish()[1].split() == ["2"]
    assert [Function(each).driver for each in (CARD, ITS_SOUND)] == ["e1000e"] * 2
