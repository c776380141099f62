import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gpuaas.cli.main import build
from gpuaas.wire.problem import Problem

TRACE = """arrival,run_time,gpus,limit,org,limt
0,1h,8,1h,=acme,
0,3h,8,1h,b\x1b[2J,
0,1h,16,1h,=acme,
"""


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    def replay(*words):
        build("replay")(["replay", *words], standalone_mode=False)
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    Path("jobs.csv").write_text(TRACE)
    return replay


def test_fleets_are_compared_without_a_server(replay, stranger):
    result = stranger.run("replay", "jobs.csv", "--nodes", "1,2", "--price", "2")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]

    assert lines[0] == "jobs.csv, with 0 s of clean-up, at 2.00 per GPU-hour"
    assert {
        "1x8 fair 2 1 2.0 h 100.0% 8 16.00 32.00",
        "2x8 fair 3 0 2.0 h 100.0% 16 32.00 64.00",
        "1x8 fair: Skipped: 1 too large for the fleet. Cut at their limit: 1.",
        "all 1x8 fair 2 30.0 min 30.0 min 1.0 h 1.0 h",
        "16 2x8 fair 1 1.0 h 1.0 h 1.0 h 1.0 h",
        r"b\x1b[2J 2x8 fair 1 0 s 0 s 0 s 0 s",
    } <= set(lines)
    assert result.stderr == "These columns are not used: limt.\nThe chart is in jobs-replay.svg.\n"


def test_scripts_get_every_figure(replay):
    words = [
        "jobs.csv",
        "--nodes",
        "2",
        "--policy",
        "fifo",
        "--policy",
        "Fair",
        "--cleanup",
        "1m",
        "--no-chart",
    ]
    fifo, fair = json.loads(replay(*words, "-o", "json"))["replays"]
    rows = list(csv.DictReader(io.StringIO(replay(*words, "-o", "csv"))))

    assert (fifo["policy"], fair["policy"], fair["by_size"]["16"]["mean_wait"]) == ("fifo", "fair", 3660)
    assert [(row["by"], row["group"], row["revenue"]) for row in rows[:4]] == [
        *(
            ("all", "", "144.00"),
            ("size", "8", "72.00"),
            ("size", "16", "72.00"),
            ("tenant", "'=acme", "108.00"),
        )
    ]
    assert not list(Path().glob("*.svg"))


def test_the_chart_draws_the_schedule_and_keeps_text_as_text(replay):
    Path("jobs.csv").rename(name := "<script>&\x07.csv")
    replay(name, "--nodes", "1", "--chart", "c.svg")
    image = ElementTree.parse("c.svg")

    texts = {each.text for each in image.iter()}
    assert {"Replay of <script>&\ufffd.csv", "fleet of 8", "8 GPUs", "30.0 min, p95 1.0 h"} <= texts
    assert not image.findall(".//{*}script")
    [capacity] = image.findall(".//{*}line[@stroke-dasharray]")
    in_use, waiting = (
        re.findall(r"V(\S+) H(\S+)", each.get("d")) for each in image.findall(".//{*}path[@fill='none']")
    )
    assert in_use == [(capacity.get("y1"), "900")]
    assert waiting == [("44.0", "500"), ("234.0", "900")]


def test_the_chart_replaces_only_an_earlier_chart(replay):
    (mine := Path("jobs-replay.svg")).write_text("<svg/>")
    replay("jobs.csv", "--nodes", "1")
    replay("jobs.csv", "--nodes", "2")

    with pytest.raises(Problem, match="not an earlier chart"):
        replay("jobs.csv", "--nodes", "1", "--chart", mine.name)
    assert mine.read_text() == "<svg/>"
    assert "2x8 fair" in Path("jobs-replay-2.svg").read_text()
    assert len(list(Path().glob("*.svg"))) == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "Give a trace or --history"),
        ("jobs.csv --history", "not both"),
        ("jobs.csv", "how many nodes"),
        ("jobs.csv --nodes 1 --sku a", "are for --history"),
        ("absent.csv --nodes 2001", "from 1 to 2000"),
        ("absent.csv --nodes 5,0", "not '0'"),
        ("absent.csv --nodes 1 --gpus-per-node 65", "from 1 to 64"),
        ("absent.csv --nodes 1,2,3,4,5 --policy fair,fifo", "the limit is 9"),
        ("absent.csv --nodes 1 --policy best", "Choose from fair, backfill, fifo"),
        ("absent.csv --nodes 1 --price 0.0000001", "six decimal places"),
        ("jobs.csv --nodes 1 --chart jobs.csv", "End its name with .svg"),
        ("jobs.csv --nodes 1 --chart absent/c.svg", "no folder absent"),
        ("jobs.csv --nodes 1 --gpus-per-node 4", "No job fits"),
    ],
)
def test_bad_arguments_are_refused(replay, words, message):
    with pytest.raises(Problem, match=message):
        replay(*words.split())


def test_the_scheduler_is_not_loaded_to_list_the_commands():
    script = "import sys, gpuaas.cli.replay; print([name for name in sys.modules if 'gpuaas.server' in name])"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
