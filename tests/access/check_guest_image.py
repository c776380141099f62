"""The recipe's image under real cloud-init, systemd and firmware. It takes minutes, so only `make test-slow` runs it.

GUEST_IMAGE names one that is built already.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.agent.drivers.conftest import lan, scratch  # noqa: F401
from tests.rigs import fleet, libvirt
from tests.rigs.components import ROOT, require_programs, require_root
from tests.rigs.processes import until


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    require_root()
    if not (file := os.environ.get("GUEST_IMAGE")):
        require_programs("mmdebstrap", "grub-mkimage", "mformat", "sfdisk")
        file = tmp_path_factory.mktemp("image") / "guest.qcow2"
        subprocess.run([ROOT / "deploy/guest-image/build.sh", "none", file], check=True)
    return libvirt.catalog_entry(Path(file))


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("firmware", [(), ("--uefi",)], ids=["bios", "uefi"])
def test_it_boots_grows_logs_its_console_in_and_comes_back_from_a_reboot(image, request, firmware):
    folder = request.getfixturevalue("scratch")
    with libvirt.libvirtd(folder), fleet.cloud_with_node(folder, "--emulate-slices") as user:
        fleet.sell_slices(user, image, *firmware)
        user.run("admin", "skus", "create", "vm", "--shape", "gpu_slice", "--gpus", "1", "--price", "2")
        user.run("volumes", "create", "data")
        user.run(
            "allocations", "create", "--sku", "vm", "--name", "box", "-e", "GREETING=it's", "-v", "data:/data"
        )
        assert user.api.allocations.wait("box", "active").reason is None

        fleet.shells_and_ssh_work(user, "box")
        status = user.run("ssh", "box", "cloud-init status --wait --long; true").stdout
        assert "status: done" in status, status
        look = "df --output=size -BG / | tail -1; sudo id -u; touch /data/x"
        assert user.run("ssh", "box", look).stdout.split() == ["32G", "0"]
        console = user.start("shell", "box", "--console", stdin=subprocess.PIPE)
        until(lambda: "tenant@box" in console.said())
        print("sudo reboot", file=console.stdin, flush=True)
        until(lambda: "Linux version" in console.said(), 300)
        until(lambda: console.said().rpartition("Linux version")[2].count("tenant@box"), 300)
        assert user.run("ssh", "box", "ls /data; echo $GREETING").stdout.split() == ["x", "it's"]

        print("sudo poweroff", file=console.stdin, flush=True)
        assert user.api.allocations.wait("box").reason_code == "guest_stopped"
        console.communicate()
