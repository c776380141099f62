"""`gpuaas replay`. The scheduler loads only when it runs."""

import itertools
import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from gpuaas.cli import arguments
from gpuaas.cli.output import Format, Output, note
from gpuaas.wire.problem import Problem

app = typer.Typer()


def _gap(text: str) -> int:
    return 0 if re.fullmatch(r"0+s?", text.strip()) else arguments.seconds(text)


def _listed(values: Sequence[str] | None) -> list[str]:
    return list(dict.fromkeys(part.strip().lower() for value in values or () for part in value.split(",")))


@app.command()
def replay(
    trace: Annotated[Path | None, typer.Argument(metavar="[TRACE.csv]", show_default=False)] = None,
    history: Annotated[
        bool, typer.Option("--history", help="Replay this install's past jobs. For admins.")
    ] = False,
    sku: Annotated[str | None, typer.Option(help="Whose history, if several were used.")] = None,
    since: Annotated[
        datetime | None,
        typer.Option(parser=arguments.moment, metavar="DATE", help="Where the history starts."),
    ] = None,
    nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="N,...", help="Fleet sizes to compare. [history: the SKU's fleet]"),
    ] = None,
    gpus_per_node: Annotated[
        int | None, typer.Option(metavar="N", help="[default: 8; history: the most now]")
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="fair, backfill or fifo. [default: fair]")
    ] = None,
    cleanup: Annotated[
        int | None,
        typer.Option(
            parser=_gap, metavar="TIME", help="Between a GPU's holders. [default: 0s; history: as set]"
        ),
    ] = None,
    half_life: Annotated[
        int | None,
        typer.Option(
            parser=arguments.seconds, metavar="TIME", help="Of past use. [default: 7d; history: as set]"
        ),
    ] = None,
    price: Annotated[
        Decimal | None,
        typer.Option(
            parser=arguments.amount,
            metavar="AMOUNT",
            help="Per GPU-hour. [default: each job's own, else 4.50]",
        ),
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 01/02/2027.")
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE.svg", help="[default: TRACE-replay.svg]")
    ] = None,
    no_chart: Annotated[bool, typer.Option("--no-chart", help="Write no file.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Run a trace, or this install's history, through the scheduler with another fleet or policy.

    A trace is a CSV file with the columns arrival, run_time and gpus, and optionally limit, nodes, org, project,
    priority and price; or it is Alibaba's pod list. It needs no server.
    """
    from gpuaas.cli.replay import choices, printing, sources
    from gpuaas.server.replay import chart_file
    from gpuaas.server.replay.chart import draw
    from gpuaas.server.replay.model import Setup
    from gpuaas.server.replay.report import report
    from gpuaas.server.replay.schedule import schedules

    if history == bool(trace):
        raise Problem("Give a trace or --history, and not both: gpuaas replay TRACE.csv --nodes 6.")
    if trace and (sku or since):
        raise Problem("--sku and --since are for --history.")
    if trace and not nodes:
        raise Problem("Say how many nodes to replay it on: --nodes 6, or --nodes 5,6,8 to compare.")
    if chart and no_chart:
        raise Problem("Give --chart or --no-chart, and not both.")
    counts, policies = choices.node_counts(_listed(nodes)), choices.policies(_listed(policy))
    choices.check_limits(counts, policies, gpus_per_node, cleanup, price)
    if chart:
        chart_file.check(chart)

    source = sources.from_trace(trace, day_first) if trace else sources.from_history(sku, since)
    setups = [
        Setup(
            gpus_by_node=fleet,
            policy=name,
            cleanup_seconds=source.cleanup_seconds if cleanup is None else cleanup,
            half_life_seconds=half_life or source.half_life_seconds,
        )
        for fleet, name in itertools.product(choices.fleets(counts, gpus_per_node, source.fleet), policies)
    ]
    results = schedules(source.workload, setups)
    reports = [report(each, price) for each in results]
    fits = any(each.runs for each in results if each.setup)
    # Neither a closed pipe nor a full disk should cost the other result of a long replay.
    try:
        printing.print_reports(source.workload, setups[0], price, reports, output)
    finally:
        if fits and not no_chart:
            chart = chart or chart_file.usual(source.stem)
            chart.write_text(draw(source.workload, results, reports), encoding="utf-8")
            note(f"The chart is in {chart}.")
    if not fits:
        raise Problem("No job fits that fleet. Give more --nodes, or another --gpus-per-node.")
