from pathlib import Path

import pytest

from gpuaas.agent.drivers.sandbox import cgroups, view
from gpuaas.agent.selftest import selftest
from gpuaas.wire.hardware import Gpu
from tests.agent.drivers.machine import MS_BIND, device, mount, private_machine
from tests.rigs.components import require_programs
from tests.rigs.network import private_lan


@pytest.fixture
def machine():
    require_programs("bwrap", "slirp4netns")
    with private_lan(), private_machine() as scratch:
        mount("tmpfs", "/usr/local/sbin", "tmpfs", options="mode=755")
        yield scratch


def install(path, script):
    Path(path).write_text(f"#!/bin/sh\n{script}\n")
    Path(path).chmod(0o755)


@pytest.fixture
def gpus(machine):
    install(
        "/usr/local/sbin/nvidia-smi",
        'for file in /dev/nvidia[0-9]; do echo "GPU 0: Stand-in (UUID: GPU-${file#/dev/nvidia})"; done',
    )
    return [
        Gpu(id=f"GPU-{n}", uuid=f"GPU-{n}", vendor="nvidia", device_files=[device(f"/dev/nvidia{n}")])
        for n in range(2)
    ]


def named(checks, result):
    return {check.name for check in checks if check.result == result}


async def test_a_sound_node_passes_every_check(gpus):
    install("/usr/local/sbin/rocminfo", "echo 'Device Type: CPU'; ls /dev/dri | sed 's/.*/Device Type: GPU/'")
    amd = Gpu(id="amd", vendor="amd", device_files=[device("/dev/dri/renderD128")])

    checks = await selftest([*gpus, amd, Gpu(id="fake-0", vendor="fake")])

    assert [check for check in checks if check.result != "passed"] == []
    assert {"files", "memory_limit", "network", "group_network", "gpu GPU-1 tool", "gpu amd tool"} <= named(
        checks, "passed"
    )


async def test_broken_fences_fail_and_missing_ones_are_unavailable(gpus, monkeypatch):
    Path("/dev/net/tun").unlink()
    real = view.arguments

    def leaky(host, spec, _granted, *rest):
        arguments = real(host, spec, ["/dev/nvidia0", "/dev/nvidia1"], *rest)
        return arguments.replace(b"--unshare-net\0", b"").replace(b"--ro-bind\0/usr\0", b"--bind\0/usr\0")

    monkeypatch.setattr(view, "arguments", leaky)
    monkeypatch.setattr(cgroups, "limit", lambda *_, **__: None)

    checks = await selftest(gpus)

    assert named(checks, "unavailable") == {"outbound_network", "group_network"}
    assert named(checks, "passed") <= {"sandbox", "user", "system_calls", "cpu_limit"}
    assert {"files", "network", "memory_limit", "process_limit", "gpu GPU-0 tool"} <= named(checks, "failed")


async def test_a_node_that_can_make_no_sandbox_fails_with_the_cause(machine):
    install(machine / "bwrap", "echo 'bwrap 0.9: refused' >&2; exit 1")
    mount(machine / "bwrap", "/usr/bin/bwrap", flags=MS_BIND)

    [check] = await selftest([])

    assert check.result == "failed" and "refused" in check.detail
