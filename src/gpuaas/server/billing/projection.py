"""When an org's money ends, if what is running runs on. A pure function, in millionths and seconds from now."""

import math
from collections.abc import Iterable
from typing import NamedTuple


class Drain(NamedTuple):
    hourly_micros: int
    ends_in: float = math.inf


class Expiring(NamedTuple):
    micros: float
    expires_in: float


def seconds_left(available: int, drains: Iterable[Drain], grants: Iterable[Expiring]) -> float:
    """`grants` are part of `available`. Infinite if everything has ended first."""
    running = sorted(
        (drain for drain in drains if drain.hourly_micros and drain.ends_in > 0), key=lambda d: -d.ends_in
    )
    unspent = sorted(grants, key=lambda grant: -grant.expires_in)
    now, left, hourly = 0.0, float(available), sum(drain.hourly_micros for drain in running)
    while running:
        change = max(now, min(running[-1].ends_in, unspent[-1].expires_in if unspent else math.inf))
        spent = hourly * (change - now) / 3600
        if spent > left or left <= 0:
            return now + max(0, left) * 3600 / hourly
        now, left = change, left - spent
        while unspent and (spent >= unspent[-1].micros):
            spent -= unspent.pop().micros
        if unspent:
            unspent[-1] = unspent[-1]._replace(micros=unspent[-1].micros - spent)
        while unspent and unspent[-1].expires_in <= now:
            left -= unspent.pop().micros
        while running and running[-1].ends_in <= now:
            hourly -= running.pop().hourly_micros
    return math.inf
