"""The fleets and policies that were asked for."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import get_args

from gpuaas.server.replay.model import MOST_GPUS_PER_NODE, MOST_HOURLY_RATE, MOST_NODES, MOST_SETUPS, Policy
from gpuaas.wire.problem import Problem

_USUAL_GPUS_PER_NODE = 8
_LONGEST_CLEANUP_SECONDS = 86400


def node_counts(words: Sequence[str]) -> list[int]:
    for word in words:
        if not re.fullmatch(r"[1-9][0-9]{0,8}", word) or int(word) > MOST_NODES:
            raise Problem(
                f"--nodes takes numbers from 1 to {MOST_NODES}, as in 6 or 5,6,8, and not {word!r}."
            )
    return [int(word) for word in words]


def policies(words: Sequence[str]) -> list[Policy]:
    known: dict[str, Policy] = {name: name for name in get_args(Policy)}
    if unknown := [word for word in words if word not in known]:
        raise Problem(f"{unknown[0]!r} is not a policy. Choose from {', '.join(known)}.")
    return [known[word] for word in words] or ["fair"]


def check_limits(
    counts: Sequence[int],
    names: Sequence[Policy],
    gpus_per_node: int | None,
    cleanup_seconds: int | None,
    price: Decimal | None,
) -> None:
    if (asked := len(counts) * len(names)) > MOST_SETUPS:
        raise Problem(
            f"That makes {asked} replays, and the limit is {MOST_SETUPS}. Give fewer sizes or policies."
        )
    if gpus_per_node is not None and not 1 <= gpus_per_node <= MOST_GPUS_PER_NODE:
        raise Problem(f"--gpus-per-node takes a number from 1 to {MOST_GPUS_PER_NODE}.")
    if (cleanup_seconds or 0) > _LONGEST_CLEANUP_SECONDS:
        raise Problem("--cleanup is at most 1d.")
    if price is not None and (price > MOST_HOURLY_RATE or price != round(price, 6)):
        raise Problem(f"--price is at most {MOST_HOURLY_RATE}, with up to six decimal places.")


def fleets(
    counts: Sequence[int], gpus_per_node: int | None, present: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """The GPUs of each node, for each fleet. What was not given is as at present."""
    if counts:
        each = gpus_per_node or max(present, default=_USUAL_GPUS_PER_NODE)
        return [(each,) * count for count in counts]
    if not present:
        raise Problem("No node serves that SKU now. Give --nodes and --gpus-per-node.")
    return [(gpus_per_node,) * len(present) if gpus_per_node else present]
