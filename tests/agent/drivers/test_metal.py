"""Real accounts, on a private machine."""

import os
import pwd
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest

from gpuaas.agent.drivers.base import StartFailed
from gpuaas.wire.workloads import VolumeMount, VolumePlace
from tests.agent.drivers.machine import MS_BIND, mount
from tests.agent.drivers.rig import AgentDied, is_dead, until
from tests.rigs.components import require_programs
from tests.rigs.libvirt import PATH

METAL = {"shape": "baremetal"}
ACCOUNTS = ("passwd", "shadow", "group", "gshadow", "subuid")


def run(*words):
    return subprocess.run(words, env={"PATH": PATH}, check=True, capture_output=True, text=True).stdout


def accounts():
    return [Path("/etc", name).read_text() for name in ACCOUNTS if Path("/etc", name).exists()]


@pytest.fixture
def restart(own_accounts, new_agent):
    return lambda: new_agent(env={"SHAPE": "metal"})


def test_release_ends_its_processes_and_jobs_and_removes_only_its_own(restart, scratch):
    require_programs("crontab", "ssh-keygen")
    (jobs := Path("/var/spool/cron/crontabs")).mkdir(parents=True)
    run("chgrp", "crontab", jobs)
    jobs.chmod(0o1730)
    (jobs / "root").write_text("@daily true\n")
    Path("/var/tmp/operators").write_text("kept")
    Path("/dev/mqueue").mkdir()
    mount("mqueue", "/dev/mqueue", "mqueue")
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", 'lab\'s "big" laptop', "-f", scratch / "key")
    before = accounts()
    tenancy = restart().start(None, authorized_keys=[(scratch / "key.pub").read_text().strip()] * 2, **METAL)
    uid = pwd.getpwnam("tenant").pw_uid
    assert run("ssh-keygen", "-lf", "/home/tenant/.ssh/authorized_keys").count("laptop") == 2

    untidy = """set -e; exec 2>&1; cd
        echo '* * * * * true' | crontab -; ipcmk -M 4096 >/dev/null
        mkdir -p /var/tmp/a/b; touch /var/tmp/a/b/c /dev/shm/d /dev/mqueue/gpuaas-test
        ln -s /var/tmp/operators link; mkdir shared; chmod 0 /var/tmp/a"""
    assert tenancy.ask("visit", untidy, None) == ["", 0] and (jobs / "tenant").exists()
    # As over the machine's own sshd, or from cron: outside all that the agent started.
    login = subprocess.Popen(["sleep", "600"], user=uid, group=uid, cwd="/")
    (mounted := scratch / "elsewhere").mkdir(mode=0o700)
    (mounted / "thesis").touch()
    os.chown(mounted / "thesis", uid, uid)
    mount(mounted, "/home/tenant/shared", flags=MS_BIND)

    tenancy.ask("stop", 1)
    tenancy.finish()

    assert login.wait() == -9 and accounts() == before and (mounted / "thesis").exists()
    assert [*jobs.iterdir(), *Path("/var/tmp").iterdir()] == [jobs / "root", Path("/var/tmp/operators")]
    assert not Path("/home/tenant").exists() and not Path("/dev/shm/d").exists()
    assert not Path("/dev/mqueue/gpuaas-test").exists()
    assert str(uid) not in Path("/proc/sysvipc/shm").read_text()


def test_nothing_is_made_or_removed_on_a_file_system_that_is_not_known_to_be_local(restart, scratch):
    """ramfs stands in for NFS, which this kernel may lack: neither is on the list."""
    for folder in ("/home", "/var/tmp"):
        mount("ramfs", folder, "ramfs", options="mode=1777")
    mount("tmpfs", "/var/lib", "tmpfs", options="mode=755")
    Path("/home/tenant").mkdir()

    home = restart().run("touch /var/tmp/left /home/too; pwd", **METAL).strip()

    assert home == "/var/lib/gpuaas-tenant" and not Path(home).exists()
    assert all(map(os.path.exists, ("/var/tmp/left", "/home/too", "/home/tenant")))


def test_an_account_or_a_home_that_is_there_already_is_never_touched(restart):
    agent = restart()
    Path("/home/tenant").mkdir()
    assert "did not make" in agent.ask("shapes", None)["baremetal"]
    run("useradd", "tenant")
    before = accounts()

    with pytest.raises(StartFailed, match="an account named tenant"):
        agent.start("true", **METAL)

    assert accounts() == before and Path("/home/tenant").exists()


def test_it_has_one_tenant_at_a_time_who_is_not_root_and_cannot_starve_the_agent(restart):
    agent = restart()
    hog, _ = agent.start("tail /dev/zero", memory_mib=32, **METAL).finish()
    assert (hog.code, hog.out_of_memory) == (137, True)
    forking = "id -G; (while :; do sleep 600 & done) 2>&1; echo full; exec sleep 600"
    bomb = agent.start(["busybox", "sh", "-c", forking], memory_mib=2048, **METAL)
    bomb.until_it_prints("full")
    uid = pwd.getpwnam("tenant").pw_uid

    for fields in (METAL, {}):
        with pytest.raises(StartFailed, match=r"a tenant already|no longer runs"):
            agent.start("true", **fields)
    bomb.ask("stop", 0)

    assert bomb.finish()[1].split()[0] == str(uid)
    assert all(is_dead(each) for each in psutil.process_iter(["uids"]) if each.info["uids"].real == uid)


@pytest.mark.parametrize("path", ["/var/spool/cron", "/root/.ssh", "/home/ada", "/mnt/link/x"])
def test_no_volume_goes_where_the_system_would_trust_it(restart, path):
    Path("/mnt/link").symlink_to("/etc")
    volumes = [VolumeMount(place=VolumePlace(id=str(uuid.uuid4())), name="v", path=path, new=True)]

    with pytest.raises(StartFailed, match="nothing can be mounted"):
        restart().start("true", project_id=str(uuid.uuid4()), volumes=volumes, **METAL)


@pytest.mark.parametrize("line", ["cell", "claim"])
def test_a_start_that_a_crash_cut_short_leaves_no_account(restart, line):
    before = accounts()
    with pytest.raises(AgentDied):
        restart().start("true", die_after_steps=line, **METAL)

    assert restart().recover() == {}
    until(lambda: accounts() == before)
