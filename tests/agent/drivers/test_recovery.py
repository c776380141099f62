"""Workloads outlive the agent, and the next one finds them again."""

import itertools
import re
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from gpuaas.agent.drivers.base import Exit
from gpuaas.wire.problem import Problem
from tests.agent.drivers.rig import AgentDied, cgroups_of, is_dead, processes_in, shared_file, until

WAIT_FOR_GO = "until [ -s /dev/go ]; do sleep 0.01; done"


def now():
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def rewrite_record(workload, pattern, replacement):
    record = workload.cell / "record"
    text, count = re.subn(pattern, replacement, record.read_text())
    assert count
    record.write_text(text)


def lose(workload):
    everyone = workload.processes()
    workload.supervisor().kill()
    until(lambda: all(map(is_dead, everyone)))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP], ids=lambda n: n.name)
def test_a_workload_survives_a_signal_to_the_agents_process_group(new_agent, number):
    agent = new_agent()
    before = agent.start(f"echo one; {WAIT_FOR_GO}; echo two; exit 7", [shared_file("go")], max_seconds=99)
    age = before.ask("age_seconds")

    agent.kill(number)
    workload = new_agent().recover()[before.id]
    assert workload.ask("max_seconds") == 99 and workload.ask("age_seconds") > age
    Path("/dev/go").write_text("go")

    outcome, output = workload.finish()
    assert (outcome.code, output) == (7, "one\ntwo\n")


def test_a_recovered_workload_can_be_stopped(new_agent, ordinary):
    agent = new_agent(ordinary=ordinary)
    before = agent.start("trap 'exit 5' TERM; echo ready; sleep 1000 & wait")
    before.until_it_prints("ready")
    everyone = before.processes()
    agent.close()

    workload = new_agent(ordinary=ordinary).recover()[before.id]
    workload.ask("stop", 1000)

    assert workload.finish()[0].code == 5
    assert all(map(is_dead, everyone))


def test_a_workload_that_ended_with_no_agent_keeps_its_output_code_and_run_time(new_agent, ordinary):
    agent = new_agent(ordinary=ordinary)
    asked = now()
    before = agent.start(f"{WAIT_FOR_GO}; sleep 0.2; echo bye; exit 3", [shared_file("go")])
    supervisor = before.supervisor()
    agent.kill()
    Path("/dev/go").write_text("go")
    until(lambda: is_dead(supervisor))
    longest = now() - asked

    outcome, output = new_agent(ordinary=ordinary).recover()[before.id].finish()

    assert (outcome.code, output) == (3, "bye\n")
    assert 0.19 <= outcome.ran_seconds <= longest + 0.01


def test_a_workload_dies_with_its_supervisor_and_is_reported_as_vanished(agent):
    workload = agent.start("echo ready; sleep 1000")
    workload.until_it_prints("ready")

    lose(workload)

    assert workload.finish() == (Exit(None, None), "ready\n")


@pytest.mark.parametrize("reboot", [False, True], ids=["same boot", "after a reboot"])
def test_a_process_that_took_over_a_vanished_workloads_pid_is_left_alone(new_agent, reboot):
    agent = new_agent()
    before = agent.start(None)
    agent.kill()
    lose(before)
    lost_at = now()
    until(lambda: now() > lost_at + 0.02)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        rewrite_record(before, r'pid": ?\d+', f'pid": {stranger.pid}')
        if reboot:
            rewrite_record(before, r'"boot_id":"', '"boot_id":"earlier-')
            rewrite_record(before, r'("alive_at":|started )', r"\g<1>9")

        workload = new_agent().recover()[before.id]
        workload.ask("stop", 0)

        assert workload.finish()[0] == Exit(None, None)
        assert stranger.poll() is None


def test_a_command_whose_start_a_power_cut_made_uncertain_is_not_run_again(new_agent):
    agent = new_agent()
    before = agent.start(None)
    agent.kill()
    lose(before)
    rewrite_record(before, r'"boot_id":"', '"boot_id":"earlier-')
    rewrite_record(before, r"started .*\n", "star\0\0")

    assert new_agent().recover()[before.id].wait() == Exit(None, None)


def test_a_command_runs_exactly_once_whichever_step_of_its_start_the_agent_dies_at(new_agent):
    runs = shared_file("runs")
    agent, recovered = new_agent(), set()

    for step in itertools.count(1):
        job = {"command": f"echo {step} >>/dev/runs", "gpus": [runs], "id": f"job-{step}"}
        try:
            agent.start(**job, die_after_steps=step).finish()
            break
        except AgentDied:
            agent = new_agent()
        found = agent.recover().get(job["id"])
        recovered.add(found is not None)
        assert (found or agent.start(**job)).finish()[0].code == 0

    assert Path("/dev/runs").read_text().split() == [str(n) for n in range(1, step + 1)]
    assert recovered == {False, True}


@pytest.mark.parametrize("end", ["kill", "close"])
def test_cells_kept_ready_go_with_the_agent(agent, end):
    cells = agent.state_dir / "cells"
    agent.until_every_spare_cell_has_its_helper()
    family = psutil.Process(agent.process.pid).children(recursive=True)
    folders = [folder for cell in cells.iterdir() for folder in cgroups_of(cell)]

    getattr(agent, end)()

    until(lambda: all(map(is_dead, family)) and not processes_in(cells))
    assert not list(cells.iterdir()) and not any(folder.exists() for folder in folders)


def test_a_workload_is_recovered_until_it_is_forgotten(new_agent):
    agent = new_agent()
    kept, forgotten, abandoned = agent.start("echo kept"), agent.start("true"), agent.start(None)
    outcome = kept.wait()
    kept.ask("clean")
    forgotten.finish()
    abandoned.ask("forget")
    agent.kill()

    found = new_agent().recover()

    assert found.keys() == {kept.id}
    assert found[kept.id].finish() == (outcome, "kept\n")
    assert not abandoned.cell.exists()


def test_a_second_driver_on_one_folder_is_refused(new_agent, root_agent):
    with pytest.raises(Problem, match="Another agent"):
        new_agent()

    assert root_agent.run("echo fine") == "fine\n"


@pytest.mark.parametrize("limit", [900, None])
def test_a_replaced_time_limit_outlives_the_agent(new_agent, limit):
    first = new_agent()
    workload = first.start(None, max_seconds=60)
    workload.ask("set_limit", 30)
    workload.ask("set_limit", limit)
    first.kill()

    assert new_agent().recover()[workload.id].ask("max_seconds") == limit
