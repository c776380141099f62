"""What the agent counts on in every kind of workload."""

import signal
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.sandbox import record
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.workloads import Image, SiteAccount, VolumeMount, VolumePlace
from tests.agent.drivers.machine import device
from tests.agent.drivers.rig import shared_file, until
from tests.rigs.network import NODE, PEER, tcp_listener
from tests.rigs.registry import OPEN

RIGHTS = """
grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs|Seccomp|Umask):' /proc/self/status
cat /proc/self/cgroup /proc/self/uid_map /proc/self/oom_score_adj
for kind in cgroup ipc mnt net pid user uts; do readlink /proc/self/ns/$kind; done
ls /proc/self/fd /dev
busybox unshare --user true 2>&1
echo "$SECRET $HOME"
"""


@pytest.fixture(params=["sandbox", "image"])
def fields(request):
    if request.param == "sandbox":
        return {}
    request.getfixturevalue("registry")
    return {"image": Image(reference=f"{OPEN}/box:latest")}


@pytest.fixture
def start(fields, root_agent):
    return partial(root_agent.start, **fields)


def test_a_command_gets_its_words_and_leaves_its_output_and_code(start):
    words = ["it's", "$(reboot)", "-n", "two\nlines", ""]
    script = 'printf "%s|" "$@" "$TEXT"; echo err >&2; hostname; pwd; sleep 600 & exit 127'

    outcome, output = start(["sh", "-c", script, "sh", *words], env={"TEXT": "a\n'b'"}, name="dev").finish()

    assert (outcome.code, outcome.out_of_memory) == (127, False)
    assert output == "|".join([*words, "a\n'b'", "err\ndev\n/home/tenant\n"])
    with pytest.raises(StartFailed) as failure:
        start(["no-such-program"])
    assert (failure.value.reason_code, failure.value.exit_code) == ("command_not_found", 127)


def test_a_workload_outlives_its_agent_and_takes_signals_visitors_and_a_stop(new_agent, root_agent, start):
    traps = "trap 'echo warned' USR1; trap 'echo stopping' TERM"
    workload = start(
        f"{traps}; ({RIGHTS}) | cat; echo done; while :; do sleep 0.05; done", env={"SECRET": "x"}
    )
    workload.until_it_prints("done")
    own_rights = workload.output.read_text()
    root_agent.kill()

    workload = new_agent().recover()[workload.id]

    for size in ([80, 24], None):
        assert workload.ask("visit", f"({RIGHTS}) | cat; echo done; exit 3", size) == [own_rights, 3]
    assert "Seccomp:\t2" in own_rights and "not permitted" in own_rights
    assert 0 < workload.ask("use")["memory_bytes"] < 100 << 20
    workload.ask("send_signal", signal.SIGUSR1)
    workload.until_it_prints("warned")
    workload.ask("stop", 1)
    outcome, output = workload.finish()
    assert outcome.code == 137 and not outcome.out_of_memory and output.endswith("warned\nstopping\n")


def test_a_memory_hog_and_a_fork_bomb_leave_their_neighbour_and_the_agent_working(start):
    neighbour = start(None)
    hog, _ = start("tail /dev/zero", memory_mib=32).finish()
    assert (hog.code, hog.out_of_memory) == (137, True)

    forking = "(while :; do sleep 600 & done) 2>&1; echo full; exec sleep 600"
    bomb = start(["busybox", "sh", "-c", forking], memory_mib=2048)
    bomb.until_it_prints("full")

    assert "can't fork" in bomb.output.read_text()
    assert neighbour.ask("visit", "ls / >/dev/null && echo well", None) == ["well\n", 0]
    neighbour.ask("stop", 30)
    assert neighbour.wait().code == 143


def test_it_reaches_other_hosts_and_neither_its_node_nor_its_neighbour(lan, start):
    neighbour = start("echo listening; exec busybox nc -ll -p 8000 -e true")
    neighbour.until_it_prints("listening")
    address = "198.19.255.100"
    until(lambda: neighbour.ask("visit", f"busybox nc {address} 8000 </dev/null", None)[1] == 0)
    with tcp_listener() as on_node, ExitStack() as listeners:
        with lan.on_peer():
            on_peer = listeners.enter_context(tcp_listener())
        targets = [f"{PEER}:{on_peer}", f"{NODE}:{on_node}", f"127.0.0.1:{on_node}", f"{address}:8000"]
        tries = f"""
            for each in {" ".join(targets)}; do busybox nc ${{each%:*}} ${{each#*:}} -e true && echo $each; done
            busybox ip address add 198.19.255.99/24 dev eth0 && echo forged
            busybox arping -c1 -I eth0 {address} && echo raw
        """
        _, output = start(f"({tries}) 2>/dev/null").finish()

    assert output.split() == targets[:1]


def test_it_has_its_own_gpus_and_does_not_start_without_them(start):
    cards = [device(f"/dev/dri/renderD{number}", mode=0o660, gid=44444) for number in (128, 129)]
    device("/dev/kfd")
    gpu = Gpu(id="amd-0", vendor="amd", device_files=cards[:1])
    _, output = start(
        "ls /dev/dri /dev/kfd; head -c4 /dev/dri/* | wc -c; echo $GPUAAS_GPU_IDS", [gpu]
    ).finish()
    assert output.split() == ["/dev/kfd", "/dev/dri:", "renderD128", "4", "amd-0"]

    # No driver has this number, as when a card's has been unloaded.
    dead = Gpu(id="amd-2", vendor="amd", device_files=[device("/dev/dri/renderD130", (60, 0))])
    witness = shared_file("ran")
    with pytest.raises(StartFailed, match="cannot open /dev/dri/renderD130") as failure:
        start("echo ran >/dev/ran", [dead, witness])
    assert failure.value.reason_code == "gpu_not_ready" and Path("/dev/ran").read_text() == ""


def test_volumes_and_kept_homes_pass_between_kinds_and_site_accounts(root_agent, start):
    project, place = str(uuid.uuid4()), VolumePlace(id=str(uuid.uuid4()))
    mounted = {"project_id": project, "volumes": [VolumeMount(place=place, name="v", path="/data", new=True)]}
    ada = SiteAccount(login="ada", uid=41001, gid=41000, groups={"lab": 41002})

    first = start("echo one >/data/notes; echo kept >result", keep_home=True, **mounted)
    assert first.finish()[0].code == 0
    _, as_ada = start(
        "echo two >>/data/notes; id -u; id -un; grep CapB /proc/self/status", user=ada, **mounted
    ).finish()

    assert as_ada.split() == ["41001", "ada", "CapBnd:", "0" * 16]
    assert root_agent.run("echo three >>/data/notes; cat /data/notes", **mounted) == "one\ntwo\nthree\n"
    assert (root_agent.state_dir / "homes" / first.id / "result").read_text() == "kept\n"


def test_a_workload_that_is_cut_off_from_its_supervisor_is_reported_as_vanished_and_removed(start):
    workload = start(None)
    facts = record.read(workload.cell)
    cgroups = [each.path for each in (facts.inside or facts.cell).cgroups]
    assert cgroups and all(Path(each).exists() for each in cgroups)

    workload.supervisor().kill()

    assert workload.finish()[0].code is None
    assert not any(Path(each).exists() for each in cgroups)
