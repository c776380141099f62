"""What `gpuaas run` says on stderr while it attends a job: of its pull, of money, and of an end that nears."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from gpuaas.cli.output import note
from gpuaas.sdk import Allocation, Client, GpuaasError

_MUCH_SOONER = timedelta(minutes=5)
_SOON = timedelta(minutes=10)
_FIRST_SECONDS, _PULLING_SECONDS, _LATER_SECONDS = 1, 5, 30


def pass_on(client: Client, job: Allocation, ended: threading.Event) -> None:
    """Each once, while it holds. A token that may not read billing goes without that."""
    told: dict[tuple[str, str], datetime | None] = {}
    said: set[str] = set()
    pause = _FIRST_SECONDS
    while not ended.wait(pause):
        pause = min(2 * pause, _LATER_SECONDS)
        with suppress(GpuaasError):
            if (now_as := client.allocations.get(job.id)).pulled_bytes is not None or now_as.phase:
                pause = min(pause, _PULLING_SECONDS)
            for news in _news_of(now_as):
                if news not in said and not ended.is_set():
                    note(news)
                    said.add(news)
            current = (
                {(each.type, each.subject): each for each in client.billing.warnings()}
                if job.hourly_price
                else {}
            )
            told = {key: at for key, at in told.items() if key in current}
            for key, warning in current.items():
                before, now = told.get(key), warning.stop_at
                if (
                    key not in told or (before and now and before - now > _MUCH_SOONER)
                ) and not ended.is_set():
                    note(f"Warning: {warning.message}")
                    told[key] = now


def _news_of(job: Allocation) -> Iterator[str]:
    keep = f"Keep it with `gpuaas allocations extend {job.name}`."
    if job.reservation_id:
        keep = f"Get more time with `gpuaas reservations extend {job.occurrence_id}`."
    if earlier := job.attempts - (job.status != "requested") if job.attempts else 0:
        what = "was preempted" if job.preemptible else "could not use its GPUs"
        yield f"{job.name} {what}, and runs afresh as attempt {earlier + 1}."
    if job.phase:
        yield f"Its virtual machine is starting ({job.phase}). That time is not charged."
    elif job.pulled_bytes is not None:
        yield f"Pulling {job.image}. That time is not charged."
    if job.pulled_bytes:
        yield f"{job.pulled_bytes / 1e6:,.0f} MB have come."
    if job.degraded:
        yield f"Warning: {job.name} cannot use its GPUs: {job.degraded}."
    if job.idle_ends_at:
        yield f"Warning: {job.name} is idle, and is released at {job.idle_ends_at.astimezone():%H:%M:%S}. {keep}"
    if job.status == "active" and job.ends_at and job.started_at:
        if job.ends_at - datetime.now(UTC) < min(_SOON, (job.ends_at - job.started_at) / 2):
            yield f"Warning: {job.name} ends at {job.ends_at.astimezone():%H:%M:%S}. {keep}"
        elif not job.duration:
            yield f"{job.name} can run until {job.ends_at.astimezone():%Y-%m-%d %H:%M}."
