"""The jobs to replay, with the settings that hold unless others are given."""

import itertools
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gpuaas.cli.output import note, printable
from gpuaas.cli.session import session
from gpuaas.server.replay import history
from gpuaas.server.replay.model import MOST_JOBS, Setup, Workload
from gpuaas.server.replay.trace import read_trace
from gpuaas.wire.problem import Problem


@dataclass(frozen=True, kw_only=True)
class Source:
    workload: Workload
    stem: str
    """For the chart's name."""
    fleet: tuple[int, ...] = ()
    cleanup_seconds: float = Setup.cleanup_seconds
    half_life_seconds: float = Setup.half_life_seconds


def from_trace(path: Path, day_first: bool | None) -> Source:
    try:
        workload = read_trace(path, day_first=day_first)
    except Problem as problem:
        raise Problem(printable(f"{path}: {problem}")) from None
    if workload.ignored_columns:
        note(f"These columns are not used: {', '.join(workload.ignored_columns)}.")
    return Source(workload=_with_jobs(workload), stem=path.stem)


def from_history(sku_name: str | None, since: datetime | None) -> Source:
    with session() as client:
        admin = client.admin
        skus = {sku.name: sku for sku in admin.skus.list()}
        if sku_name and sku_name.lower() not in skus:
            problem = Problem(f"There is no SKU {sku_name!r}. `gpuaas admin skus list` shows them.")
            problem.exit_code = 4
            raise problem
        past = list(itertools.islice(admin.history(sku=sku_name, since=since), MOST_JOBS + 1))
        if len(past) > MOST_JOBS:
            raise Problem(f"The history is over the limit of {MOST_JOBS:,} jobs. Shorten it with --since.")
        if not (used := sorted({each.sku for each in past if each.gpus})):
            raise Problem("No job with GPUs has ended in that history, so there is nothing to replay.")
        if len(used) > 1:
            raise Problem(f"The history has jobs of several SKUs. Choose one with --sku: {', '.join(used)}.")
        names = {org.id: org.name for org in admin.orgs.list()}
        for org_id in {each.org_id for each in past} & names.keys():
            names |= {project.id: project.name for project in admin.orgs.projects(org_id)}
        return Source(
            workload=history.workload(used[0], past, names),
            stem=f"history-{used[0]}",
            fleet=history.present_fleet(skus[used[0]], admin.nodes.list()),
            cleanup_seconds=admin.policies.get("allocation.cleanup_seconds").value,
            half_life_seconds=admin.policies.get("queue.half_life_seconds").value,
        )


def _with_jobs(workload: Workload) -> Workload:
    if not workload.jobs:
        reasons = "".join(f" Skipped as {reason}: {count}." for reason, count in workload.skipped.items())
        raise Problem(printable(f"{workload.name} has no jobs to replay.{reasons}"))
    return workload
