"""What a workload can see of the machine."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuaas.agent import units
from gpuaas.agent.drivers.base import StartFailed
from gpuaas.agent.drivers.sandbox import open_sandbox_driver, seccomp, users
from gpuaas.agent.drivers.sandbox.toolchain import installed
from gpuaas.wire.hardware import Gpu, MigDevice
from gpuaas.wire.problem import Problem
from tests.agent.drivers.machine import MS_BIND, SYSTEM_FOLDER, device, mount
from tests.agent.drivers.rig import ORDINARY_UID, make_spec
from tests.rigs.components import require_programs
from tests.rigs.network import PEER, tcp_listener

RENDER_GID = 44444
PYTHON = "/usr/bin/python3"


def public_file(path, text="secret"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o666)
    return path


def readable(agent, *paths, gpus=()):
    script = 'for path; do head -c 1 "$path" >/dev/null 2>&1 && echo "$path"; done; true'
    return agent.run(["sh", "-c", script, "sh", *map(str, paths)], gpus).splitlines()


async def run_and_close(driver, command):
    workload = await driver.start(make_spec(command), [])
    await workload.wait()
    output = workload.output.read_text()
    await workload.clean()
    workload.forget()
    await driver.close()
    return output


def nvidia(minor):
    return Gpu(
        id=f"GPU-{minor}", uuid=f"GPU-{minor}", vendor="nvidia", device_files=[device(f"/dev/nvidia{minor}")]
    )


def test_system_folders_are_read_only_and_home_and_tmp_are_not(agent):
    file = public_file(SYSTEM_FOLDER / "open-to-all", "before")

    output = agent.run(f"cat {file}; echo after >{file}; touch /new /etc/new; touch ~/a /tmp/a /var/tmp/b")

    assert output.startswith("before") and output.count("Read-only file system") == 3
    assert file.read_text() == "before"


def test_the_data_folder_and_the_operators_home_are_hidden_even_in_system_folders(
    new_agent, ordinary, scratch
):
    shown = public_file(SYSTEM_FOLDER / "shown/file")
    secrets = [
        public_file(SYSTEM_FOLDER / name) for name in ("data/file", "data/keys/file", "home/file", "key")
    ]
    (scratch / "link").symlink_to(SYSTEM_FOLDER / "data")
    hidden = [scratch / "link", SYSTEM_FOLDER / "data/keys", SYSTEM_FOLDER / "key", SYSTEM_FOLDER / "later"]
    agent = new_agent(ordinary=ordinary, hidden=hidden, env={"HOME": str(SYSTEM_FOLDER / "home")})
    secrets += [public_file(SYSTEM_FOLDER / "later/file"), public_file(scratch / "elsewhere")]

    assert readable(agent, shown, *secrets) == [str(shown)]


def test_the_home_of_whoever_ran_sudo_is_hidden(new_agent):
    shown, secret = public_file(SYSTEM_FOLDER / "shown/file"), public_file(SYSTEM_FOLDER / "home/file")
    with Path("/etc/passwd").open("a") as passwd:
        print(f"operator:x:{ORDINARY_UID}:{ORDINARY_UID}::{secret.parent}:/bin/sh", file=passwd)

    assert readable(new_agent(env={"SUDO_UID": str(ORDINARY_UID)}), shown, secret) == [str(shown)]


async def test_other_workloads_files_are_hidden_even_if_the_driver_keeps_them_in_a_system_folder(scratch):
    state_dir = SYSTEM_FOLDER / "state"
    shown, secret = public_file(SYSTEM_FOLDER / "shown"), public_file(state_dir / "file")
    driver = await open_sandbox_driver(state_dir)

    output = await run_and_close(driver, ["find", str(SYSTEM_FOLDER), "-mindepth", "1"])

    assert secret.exists() and sorted(output.split()) == [str(shown), str(state_dir)]


def test_files_for_root_alone_are_unreadable(agent):
    everyones, roots = public_file(Path("/etc/everyones")), public_file(Path("/etc/roots"))
    roots.chmod(0o640)

    assert readable(agent, everyones, roots) == [str(everyones)]


def test_workloads_share_no_files_processes_or_ipc_objects(agent):
    look = "ls ~ /tmp /dev/shm; cat /proc/[0-9]*/comm /proc/sysvipc/shm; find /sys/fs -name 'gpuaas*'"
    make = "touch ~/in-home /tmp/in-tmp /dev/shm/in-shm; ipcmk -M 7654321 >/dev/null; cp /bin/sleep napper"
    marks = ["in-home", "in-tmp", "in-shm", "napper", "7654321"]
    neighbour = agent.start(f"{make}; ./napper 1000 & {look}; echo ready; wait")
    neighbour.until_it_prints("ready")

    seen = agent.run(look)

    assert all(mark in neighbour.output.read_text() for mark in marks)
    assert not any(mark in seen for mark in [*marks, "gpuaas", "python"])


def test_a_workload_has_a_name_a_home_on_disk_and_shared_memory_of_its_size(agent):
    script = (
        "whoami; hostname; pwd; touch here; df -m --output=size /dev/shm | tail -1; getent ahostsv4 my-job"
    )

    workload = agent.start(script, name="my job", memory_mib=300)

    assert workload.wait().code == 0
    assert workload.output.read_text().split()[:4] == ["tenant", "my-job", "/home/tenant", "300"]
    assert (workload.cell / "home/here").exists()


def test_a_workload_has_no_capabilities_no_terminal_and_default_signals(agent):
    lines = agent.run(["cat", "/proc/self/status"]).splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    assert {int(status[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["NSsid"], status["Umask"]) == ("1", "1", "0022")
    assert (int(status["SigIgn"], 16) | int(status["SigBlk"], 16)) & 0x7FFF_FFFF == 0


def test_each_workload_has_its_own_real_uid_across_agents(new_agent):
    agents = [new_agent(name="first"), new_agent(name="second")]
    workloads = [agent.start(None) for agent in agents for _ in range(2)]
    by_name = [{process.name(): process for process in workload.processes()} for workload in workloads]

    uids = [set(processes["sleep"].uids() + processes["sleep"].gids()) for processes in by_name]

    assert all(len(ids) == 1 for ids in uids) and len(set.union({0}, *uids)) == 5
    assert all(0 not in processes["slirp4netns"].uids() for processes in by_name)


def test_the_environment_reaches_the_command_and_no_other_process(new_agent, ordinary):
    agent = new_agent(ordinary=ordinary, env={"AGENTS_SECRET": "1"})
    env = {"TOKEN": "hunter2", "LD_PRELOAD": "/no/such.so", "GPUAAS_GPU_IDS": "all", "HOME": "/tmp"}
    workload = agent.start(
        ["sleep", "1000"], [Gpu(id="a", vendor="fake"), Gpu(id="b", vendor="fake")], env=env
    )
    workload.until_it_prints("LD_PRELOAD")
    [command] = [process for process in workload.processes() if process.name() == "sleep"]

    assert command.environ().items() >= (env | {"GPUAAS_GPU_IDS": "a,b"}).items()
    assert workload.output.read_text().count("LD_PRELOAD") == 1
    for process in workload.processes():
        assert "hunter2" not in str(process.cmdline()) and "AGENTS_SECRET" not in process.environ()
        assert process == command or "TOKEN" not in process.environ()


def test_a_workload_inherits_no_descriptor_of_the_agents(new_agent, ordinary, scratch):
    with (scratch / "agents-lock").open("w") as lock:
        agent = new_agent(ordinary=ordinary, pass_fds=[lock.fileno()])
    workload = agent.start(None)

    def holds_lock(process):
        return any(
            link.readlink().name == "agents-lock" for link in Path(f"/proc/{process.pid}/fd").iterdir()
        )

    assert holds_lock(agent.process) and not any(map(holds_lock, workload.processes()))
    assert agent.run("ls /proc/$$/fd").split() == ["0", "1", "2"]


def test_only_the_granted_gpus_and_their_vendors_control_files_are_present(agent):
    gpus = [nvidia(minor) for minor in range(3)]
    control = [device("/dev/nvidiactl"), device("/dev/nvidia-uvm")]
    everything = [*(gpu.device_files[0] for gpu in gpus), *control, device("/dev/kfd")]

    assert readable(agent, *everything, gpus=[gpus[2], gpus[0]]) == ["/dev/nvidia0", "/dev/nvidia2", *control]
    assert readable(agent, *everything) == []
    assert agent.run("echo $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES", gpus[1:2]) == "GPU-1 GPU-1\n"
    assert agent.run("ls /sys/devices/system/cpu/online")


def with_instances(gpu, count):
    instances = [
        MigDevice(
            index=n,
            gpu_instance_id=n,
            compute_instance_id=0,
            profile="1g.10gb",
            uuid=f"MIG-{n}",
            device_files=[f"/dev/nvidia-caps/nvidia-cap{n}{end}" for end in "01"],
        )
        for n in range(1, count + 1)
    ]
    return {gpu.id: replace(gpu, mig_enabled=True, mig_devices=instances)}


def test_a_mig_instance_comes_with_its_card_and_its_own_capabilities_only(agent):
    granted = list(units.resolve(with_instances(nvidia(0), 2), ["GPU-0/1g.10gb-2"]).values())
    files = [device(f"/dev/nvidia-caps/nvidia-cap{minor}", mode=0o444) for minor in (1, 10, 11, 20, 21)]

    assert readable(agent, "/dev/nvidia0", *files, gpus=granted) == ["/dev/nvidia0", *files[3:]]
    assert agent.run("echo $CUDA_VISIBLE_DEVICES $NVIDIA_VISIBLE_DEVICES", granted) == "MIG-2 MIG-2\n"


def test_a_mig_instances_capability_files_are_made_when_it_is_first_used(root_agent):
    [granted] = units.resolve(with_instances(replace(nvidia(3), minor=3), 1), ["GPU-3/1g.10gb-1"]).values()
    files, within = granted.device_files[1:], "/proc/driver/nvidia/capabilities/gpu3/mig/gi1"
    mount("tmpfs", "/usr/local/sbin", "tmpfs", options="mode=755")
    script = f"""#!/bin/sh
        [ "$*" = "-f {within}/access -f {within}/ci0/access" ] && mkdir -m 755 /dev/nvidia-caps || exit 1
        for file in {" ".join(files)}; do mknod -m 444 $file c 1 5; done"""
    public_file(Path("/usr/local/sbin/nvidia-modprobe"), script).chmod(0o755)

    assert readable(root_agent, *files, gpus=[granted]) == files


def test_a_vendors_tool_and_libraries_are_found_as_on_the_node(agent):
    require_programs("ldconfig")
    mount("tmpfs", "/usr/local/sbin", "tmpfs", options="mode=755")
    tool = public_file(SYSTEM_FOLDER / "nvidia/current/nvidia-smi", "#!/bin/sh\nexec ldconfig -p")
    tool.chmod(0o755)
    # As Debian installs it.
    Path("/etc/nvidia-alternative").symlink_to(tool)
    Path("/usr/local/sbin/nvidia-smi").symlink_to("/etc/nvidia-alternative")

    libraries = agent.run(["nvidia-smi", "-L"], [nvidia(0)])

    assert libraries == subprocess.check_output([installed("ldconfig"), "-p"], text=True, env={})
    library = Path(re.search(r"libc\.so\.6 .*=> (.*)", libraries)[1])
    assert readable(agent, library) == [str(library)]


def test_amd_devices_open_through_their_group(root_agent):
    files = [device(path, mode=0o660, gid=RENDER_GID) for path in ("/dev/dri/renderD128", "/dev/kfd")]
    other = device("/dev/dri/renderD129", mode=0o660, gid=RENDER_GID)
    gpu = Gpu(id="amd", vendor="amd", device_files=files[:1])

    assert readable(root_agent, *files, other, gpus=[gpu]) == files
    assert str(RENDER_GID) not in root_agent.run("id -G").split()


def test_a_gpu_that_the_workload_could_not_open_fails_the_start(agent):
    gpu = Gpu(id="closed", vendor="amd", device_files=[device("/dev/dri/renderD128", mode=0o660)])

    with pytest.raises(StartFailed, match="open /dev/dri/renderD128"):
        agent.start("true", [gpu])


def test_nvidias_uvm_file_is_made_before_the_first_workload_needs_it(root_agent):
    gpu = nvidia(0)
    device("/dev/nvidiactl")
    mount("tmpfs", "/usr/local/sbin", "tmpfs", options="mode=755")
    tool = public_file(
        Path("/usr/local/sbin/nvidia-modprobe"), "#!/bin/sh\nmknod -m 666 /dev/nvidia-uvm c 1 5"
    )
    tool.chmod(0o755)

    assert readable(root_agent, "/dev/nvidia-uvm", gpus=[gpu]) == ["/dev/nvidia-uvm"]


def test_kernel_interfaces_outside_every_namespace_are_refused(agent):
    require_programs(PYTHON)
    keyctl = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    script = f"""if True:
        import ctypes, errno, threading
        libc = ctypes.CDLL(None, use_errno=True)
        def error(result): return errno.errorcode[ctypes.get_errno()] if result < 0 else "ok"
        print(error(libc.syscall({keyctl}, 0, -1, 1)), error(libc.syscall(425, 0, 0)))
        print(error(libc.socket({socket.AF_VSOCK:d}, 1, 0)), error(libc.unshare(0x10000000)))
        threading.Thread(target=print, args=["threads work"]).start()
    """
    outside = subprocess.run([PYTHON, "-c", script], capture_output=True, text=True, check=True).stdout

    assert agent.run([PYTHON, "-c", script]) == "ENOSYS ENOSYS\nEPERM EPERM\nthreads work\n"
    assert "EPERM" not in outside and not outside.startswith("ENOSYS")


def test_an_ordinary_agent_names_the_fences_that_it_lacks(new_agent):
    root, ordinary = new_agent(name="root"), new_agent(name="ordinary", ordinary=True)

    lacking = {name: fence["detail"] for name, fence in ordinary.fences.items() if not fence["enforced"]}

    assert root.fences.keys() == ordinary.fences.keys() and root.fences["user"]["enforced"]
    assert lacking.keys() == {"user", "cpu_limit", "memory_limit", "process_limit"}
    assert all("as root" in detail for detail in lacking.values())
    assert {process.uids().real for process in ordinary.start(None).processes()} == {ORDINARY_UID}


@pytest.mark.parametrize(
    ("name", "module", "setting", "advice"),
    [("user", users, "_RANGES", "65,536 uids"), ("system_calls", seccomp, "_ABIS", "x86_64 or aarch64")],
    ids=["no spare uids", "unknown processor"],
)
async def test_a_root_agent_names_a_fence_that_the_machine_cannot_give(
    scratch, monkeypatch, name, module, setting, advice
):
    monkeypatch.setattr(module, setting, {})
    driver = await open_sandbox_driver(scratch / "state")

    output = await run_and_close(driver, "grep CapEff /proc/self/status")

    [fence] = [fence for fence in driver.fences if fence.name == name]
    assert not fence.enforced and advice in fence.detail
    assert int(output.split()[1], 16) == 0


def test_a_machine_that_can_make_no_sandbox_says_why(new_agent, scratch):
    refusing = public_file(scratch / "bwrap", "#!/bin/sh\necho 'bwrap 0.9: No permissions' >&2; exit 1")
    refusing.chmod(0o755)
    mount(refusing, "/usr/bin/bwrap", flags=MS_BIND)

    with pytest.raises(Problem, match=r"No permissions.*Run the agent as root"):
        new_agent(ordinary=True)


def test_fetched_programs_stand_in_for_missing_ones(new_agent, lan, scratch):
    # The cache is filled beforehand, as the test's network leads nowhere.
    for name, package in (("bwrap", "bubblewrap"), ("slirp4netns", "slirp4netns")):
        prefix = scratch / "cache/gpuaas" / package
        (prefix / "bin").mkdir(parents=True)
        (prefix / ".complete").touch()
        shutil.copy(installed(name), prefix / "bin")
        mount(os.devnull, installed(name), flags=MS_BIND)
    agent = new_agent(env={"XDG_CACHE_HOME": str(scratch / "cache")})

    with lan.on_peer(), tcp_listener() as port:
        workload = agent.start(
            ["bash", "-c", f": >/dev/tcp/{PEER}/{port} && echo reached >/dev/stderr; sleep 1000"]
        )
        workload.until_it_prints("reached")

    programs = {
        process.exe() for process in workload.processes() if process.name() in ("bwrap", "slirp4netns")
    }
    assert len(programs) == 2 and all("/cache/gpuaas/" in program for program in programs)
