"""What a host needs in order to be a node, each with its fix. Some fixes are commands, which we can run."""

import os
import re
import shlex
import socket
import ssl
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuaas.agent import cdi, pci
from gpuaas.agent.commands import HELPER_PATH
from gpuaas.agent.discovery.passthrough import IOMMU_FIX, vendor_of
from gpuaas.agent.discovery.tool import Tool
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.agent.drivers.slices import driver as slices
from gpuaas.agent.drivers.slices import shares
from gpuaas.wire.problem import Problem

_CERTIFICATES = Path("/etc/containers/certs.d")
_LIBVIRT_SOCKETS = ("/run/libvirt/libvirt-sock", "/run/libvirt/virtqemud-sock")
_INSTALL = {
    "apt-get": "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends",
    "dnf": "dnf install -y -q",
}


@dataclass(frozen=True)
class Prerequisite:
    name: str
    met: bool
    needed_for: str
    fix: str | None
    automatic: bool = False
    """The fix is a command for `sh`."""


def _manager() -> str | None:
    return next(filter(installed, _INSTALL), None)


def _by_hand(name: str, met: object, needed_for: str, fix: str) -> Prerequisite:
    return Prerequisite(name, bool(met), needed_for, None if met else fix)


def _by_command(name: str, met: object, needed_for: str, command: str) -> Prerequisite:
    return Prerequisite(name, bool(met), needed_for, None if met else command, automatic=not met)


def _packages(name: str, met: object, needed_for: str, debian: str, fedora: str) -> Prerequisite:
    if (manager := _manager()) is None:
        return _by_hand(name, met, needed_for, f"Install this system's packages for: {debian}.")
    command = f"{_INSTALL[manager]} {debian if manager == 'apt-get' else fedora}"
    return _by_command(name, met, needed_for, command)


def _all(*programs: str) -> bool:
    return all(map(installed, programs))


def check(*, with_slices: bool, registries: Mapping[str, Path]) -> list[Prerequisite]:
    """In the order in which to fix them."""
    vendors = set(map(vendor_of, pci.functions(pci.SYSFS)))
    return [
        _by_hand("root", os.geteuid() == 0, "images, slices, groups, Xids", "Run it as root."),
        _packages("sandbox", _all("bwrap", "slirp4netns"), "every workload", *["bubblewrap slirp4netns"] * 2),
        _by_command("tun", Path("/dev/net/tun").exists(), "outbound network", "modprobe tun"),
        _packages("sshd", _all("sshd"), "gpuaas ssh", *["openssh-server"] * 2),
        _packages(
            "container_engine",
            _all("podman", "busybox"),
            "images",
            "podman runc busybox-static",
            "podman busybox",
        ),
        *(_nvidia() if "nvidia" in vendors else ()),
        *(
            [_by_hand("amd_driver", Tool("rocm-smi", 0).find(), "AMD GPUs", "Install amdgpu and rocm-smi.")]
            if "amd" in vendors
            else ()
        ),
        *(_trust(host, certificate) for host, certificate in registries.items()),
        *(_slices() if with_slices else ()),
    ]


def _nvidia() -> Iterator[Prerequisite]:
    yield _by_hand("nvidia_driver", _all("nvidia-smi"), "NVIDIA GPUs", "Install NVIDIA's driver, and reboot.")
    # It is in the same repository of NVIDIA's as the driver.
    package = "nvidia-container-toolkit-base"
    yield _packages("nvidia_toolkit", _all("nvidia-ctk"), "GPUs in images", package, package)
    specs = [file for folder in cdi.FOLDERS for file in Path(folder).glob("*.*")]
    listed = any("nvidia.com/gpu" in pci.text_of(file) for file in specs)
    yield _by_command("nvidia_cdi", listed, "GPUs in images", shlex.join(cdi.generating(cdi.FOLDERS[0])))


def _trust(host: str, certificate: Path) -> Prerequisite:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*(:[0-9]+)?", host):
        raise Problem(f"{host!r} is not a registry's host. Give it as in registry.example.org:5000=ca.pem.")
    wanted, place = certificate.read_bytes(), _CERTIFICATES / host.lower() / "ca.crt"
    if b"PRIVATE KEY" in wanted:
        raise Problem(
            f"{certificate} holds a private key, which all could then read. Give only the certificate."
        )
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
    except ssl.SSLError:
        raise Problem(f"{certificate} holds no certificate in PEM form.") from None
    command = shlex.join(["install", "-D", "-m", "644", str(certificate.resolve()), str(place)])
    return _by_command(
        f"trust {host}", place.exists() and place.read_bytes() == wanted, "its images", command
    )


def _slices() -> Iterator[Prerequisite]:
    firmware = "Turn on virtualisation in the firmware."
    yield _by_hand("kvm", Path("/dev/kvm").exists(), "slices", firmware)
    yield _by_hand("iommu", any(pci.SYSFS.glob("kernel/iommu_groups/*")), "slices", IOMMU_FIX)
    yield _packages(
        *("libvirt", _all(*slices.PROGRAMS), "slices"),
        "libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils ovmf openssh-client iproute2",
        "libvirt-daemon-kvm libvirt-client qemu-img edk2-ovmf openssh-clients iproute",
    )
    yield _by_command(
        "libvirtd", any(map(_answers, _LIBVIRT_SOCKETS)), "slices", "systemctl enable --now libvirtd"
    )
    yield _packages("virtiofsd", shares.server(), "volumes in slices", "virtiofsd", "virtiofsd")


def _answers(address: str) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.connect(address)
        return True
    return False


def apply(fix: str) -> bool:
    """Its output goes to stderr."""
    env = {**os.environ, "PATH": HELPER_PATH}
    return subprocess.run(["sh", "-c", fix], stdin=subprocess.DEVNULL, stdout=2, env=env).returncode == 0


def next_to_fix(found: Sequence[Prerequisite], tried: set[str]) -> Prerequisite | None:
    return next((each for each in found if each.automatic and each.name not in tried), None)
