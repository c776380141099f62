"""What the API accepts about parts of GPUs."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from gpuaas.wire.parts import profile_size

MAX_SHARES = 64
MIG_SLICES = 7


def _a_mig_profile(text: str) -> str:
    if not profile_size(text):
        raise ValueError("must be a MIG profile such as 1g.10gb. `nvidia-smi mig -lgip` lists a card's")
    return text


def _within_one_card(profiles: list[str]) -> list[str]:
    slices = sum(size[0] for size in map(profile_size, profiles) if size)
    if slices > MIG_SLICES:
        raise ValueError(f"need {slices} compute slices, and a card has at most {MIG_SLICES}")
    return profiles


SlotKind = Literal["whole", "mig", "shared"]
Shares = Annotated[int, Field(ge=2, le=MAX_SHARES, strict=True)]
MigProfiles = Annotated[
    list[Annotated[str, AfterValidator(_a_mig_profile)]],
    Field(min_length=1, max_length=MIG_SLICES),
    AfterValidator(_within_one_card),
]


def check_slot_profile(kind: SlotKind, profile: str) -> None:
    share = re.fullmatch(r"1/([1-9][0-9]?)", profile)
    if kind == "whole" and profile:
        raise ValueError("slot_profile needs a slot_kind of mig or shared")
    if kind == "mig" and not profile_size(profile):
        raise ValueError("slot_profile must be a MIG profile such as 1g.10gb")
    if kind == "shared" and profile and not (share and 2 <= int(share[1]) <= MAX_SHARES):
        raise ValueError(f"slot_profile must be from 1/2 to 1/{MAX_SHARES}, or empty for a share of any size")
