import random
from decimal import Decimal

import pytest

from gpuaas.server.replay import simulation
from gpuaas.server.replay.model import Job, Setup, Workload
from gpuaas.server.replay.report import report
from gpuaas.server.replay.schedule import replay
from gpuaas.server.replay.trace import read_trace
from gpuaas.server.scheduling.backfill import Round
from tests.rigs.components import shared_data


def job(arrival, seconds, gpus, **more):
    return Job(arrival=arrival, seconds=seconds, gpus=gpus, **{"limit": seconds, **more})


def replayed(jobs, fleet=(8,), **settings):
    return replay(Workload(name="test", jobs=jobs), Setup(gpus_by_node=fleet, **settings))


def starts(jobs, fleet=(8,), **settings):
    return [run.start for run in replayed(jobs, fleet, **settings).runs]


def most_in_use(runs):
    level = most = 0
    for _, change in sorted(e for run in runs for e in ((run.start, run.job.gpus), (run.end, -run.job.gpus))):
        most = max(most, level := level + change)
    return most


def test_the_alibaba_trace_waits_less_than_under_textbook_backfill():
    workload = read_trace(shared_data("trace/openb_pod_list_default.csv"))
    schedule = replay(workload, Setup(gpus_by_node=(8,) * 6))
    figures = report(schedule)

    assert (figures.overall.jobs, figures.skipped) == (6203, {"no_gpus": 1088, "never_scheduled": 861})
    assert figures.overall.mean_wait <= 1.10 * 3600
    assert figures.by_size[8].mean_wait <= 40 * 3600
    assert most_in_use(schedule.runs) == figures.peak_gpus == 48
    assert min(run.wait for run in schedule.runs) == 0


def test_backfill_fills_the_gap_without_delaying_the_head_and_fifo_leaves_it():
    jobs = [job(0, 100, 4), job(1, 50, 8), job(2, 200, 4), job(3, 90, 4)]

    assert starts(jobs, policy="backfill") == [0, 100, 150, 3]
    assert starts(jobs, policy="fifo") == [0, 100, 150, 150]


def test_fair_share_puts_the_light_user_first_until_use_is_forgotten():
    jobs = [
        job(0, 9000, 8, org="a"),
        job(9000, 9000, 8, org="c"),
        job(9001, 10, 8, org="a"),
        job(9002, 10, 8, org="b"),
    ]

    assert starts(jobs)[2:] == [18010, 18000]
    assert starts(jobs, policy="backfill")[2:] == starts(jobs, half_life_seconds=1)[2:] == [18000, 18010]


def test_priority_counts_except_under_fifo():
    jobs = [job(0, 10, 8), job(1, 10, 8), job(2, 10, 8, priority=5)]

    assert (starts(jobs), starts(jobs, policy="fifo")) == ([0, 20, 10], [0, 10, 20])


def test_a_job_is_cut_at_its_limit_and_clean_up_is_neither_use_nor_charged():
    schedule = replayed([job(0, 9000, 8, limit=3600), job(0, 3600, 8)], cleanup_seconds=800)
    figures = report(schedule)

    assert [run.start for run in schedule.runs] == [0, 4400]
    assert (figures.cut_at_limit, figures.span_seconds, figures.use) == (1, 8000, 0.9)
    assert (figures.overall.gpu_hours, figures.overall.revenue) == (16, Decimal("72.00"))


def test_large_jobs_take_whole_nodes_or_are_counted():
    jobs = [job(0, 10, 1), job(0, 10, 16), job(0, 10, 12), job(0, 10, 24), job(0, 10, 3, nodes=3)]
    schedule = replayed(jobs, (8, 8))

    assert [(run.job.nodes, run.start) for run in schedule.runs] == [(1, 0), (2, 10)]
    assert report(schedule).skipped == {"too_large": 2, "not_whole_nodes": 1}
    assert report(replayed([job(0, 10, 16)], (8, 4, 4))).skipped == {"too_large": 1}


def test_revenue_is_rounded_for_each_meter():
    jobs = [job(0, 1, 2, nodes=2, hourly_rate=Decimal("1.00")), job(0, 1, 1, hourly_rate=Decimal(0))]
    schedule = replayed(jobs, (8, 8))

    assert report(schedule).overall.revenue == 2 * Decimal("0.000278")
    assert report(schedule, Decimal("3.60")).overall.revenue == Decimal("0.003")


def test_the_figures_of_waits():
    waits = report(replayed([job(0, 10, 8)] * 39 + [job(0, 10, 8, org="last")], policy="fifo"))

    overall = waits.overall
    assert (overall.mean_wait, overall.median_wait, overall.p95_wait, overall.longest_wait) == (
        195,
        195,
        370,
        390,
    )
    assert {name: each.mean_wait for name, each in waits.by_tenant.items()} == {"": 190, "last": 390}


def crowd(seed, count, spread):
    dice = random.Random(seed)
    return [
        job(
            *(dice.randint(0, spread), seconds := dice.randint(1, 5000), dice.choice([1, 1, 2, 4, 8, 16])),
            limit=dice.choice([seconds, 2 * seconds, None]),
            org=dice.choice("abc"),
            priority=dice.randint(0, 2),
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("fleet", [(8, 8), (8, 8, 4, 2), (8,) * 12])
def test_the_short_cuts_change_no_start(fleet, monkeypatch):
    jobs = crowd(len(fleet), 120, 20_000)
    quick = replayed(jobs, fleet, cleanup_seconds=60).runs

    monkeypatch.setattr(simulation, "has_room", lambda *_: True)
    monkeypatch.setattr(simulation, "_not_full", dict)
    monkeypatch.setattr(simulation._Cluster, "_shortlist", lambda cluster: cluster._nodes)

    assert replayed(jobs, fleet, cleanup_seconds=60).runs == quick
    assert most_in_use(quick) <= sum(fleet)


def test_the_work_for_each_job_does_not_grow_with_the_queue(monkeypatch):
    looks, passes_over = [], Round.passes_over
    monkeypatch.setattr(Round, "passes_over", lambda *given: looks.append(1) or passes_over(*given))

    replayed(crowd(1, 150, 0), (8, 8))
    few = len(looks)
    replayed(crowd(1, 1200, 0), (8, 8))

    assert (len(looks) - few) / 1200 < 2 * few / 150
