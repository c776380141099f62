"""What each of NVIDIA's Xid errors calls for. The actions follow NVIDIA's Xid catalogue."""

import re
from collections.abc import Mapping
from enum import StrEnum


class Action(StrEnum):
    IGNORE = "ignore"
    RESTART_APPLICATION = "restart_application"
    INVESTIGATE = "investigate"
    RESET_GPU = "reset_gpu"
    RESTART_HOST = "restart_host"
    CHECK_HARDWARE = "check_hardware"


OFF_THE_BUS, _RECOVERY = 79, 154
CATALOGUE = {
    13: ("graphics engine exception", Action.RESTART_APPLICATION),
    31: ("memory page fault", Action.RESTART_APPLICATION),
    43: ("stopped processing", Action.IGNORE),
    # Alone, it follows any killed process. After another Xid, that one decides.
    45: ("pre-emptive clean-up", Action.INVESTIGATE),
    48: ("double-bit ECC error", Action.RESET_GPU),
    54: ("auxiliary power is not connected", Action.CHECK_HARDWARE),
    62: ("micro-controller halt", Action.RESET_GPU),
    63: ("memory row remapped", Action.IGNORE),
    64: ("memory row remapping failed", Action.RESET_GPU),
    74: ("NVLink error", Action.RESET_GPU),
    OFF_THE_BUS: ("fallen off the bus", Action.RESTART_HOST),
    92: ("many single-bit ECC errors", Action.IGNORE),
    94: ("contained memory error", Action.RESTART_APPLICATION),
    95: ("uncontained memory error", Action.RESET_GPU),
    109: ("context switch timeout", Action.RESET_GPU),
    119: ("GSP timeout", Action.RESET_GPU),
    120: ("GSP error", Action.RESET_GPU),
    140: ("unrecovered ECC error", Action.RESET_GPU),
    143: ("initialisation error", Action.RESET_GPU),
}
# The other actions leave the card usable: a tenant's bug must not take it off the market.
CURES = {
    Action.RESET_GPU: "Reset the GPU.",
    Action.RESTART_HOST: "Restart the host.",
    Action.CHECK_HARDWARE: "Check the hardware.",
}
"""Mildest first."""
_NEW_RECOVERY = re.compile(r"to 0x[0-9a-f]+ \(([^)]{1,60})\)")
_CHANGE = re.compile(rf"([0-9]{{1,4}})=({'|'.join(Action)})")


def classify(code: int, message: str, changes: Mapping[int, Action] = {}) -> tuple[str | None, Action]:
    """Its meaning, and its action. `changes` are the operator's."""
    meaning, action = CATALOGUE.get(code, (None, Action.INVESTIGATE))
    if code == _RECOVERY and (match := _NEW_RECOVERY.search(message)):
        meaning = f"the recovery action is now {match[1]}"
        action = Action.RESTART_HOST if "reboot" in match[1].lower() else Action.RESET_GPU
        action = Action.IGNORE if match[1] == "None" else action
    return meaning, changes.get(code, action)


def in_words(code: int, meaning: str | None, action: Action) -> str:
    return f"Xid {code}{f': {meaning}' if meaning else ''}. {CURES[action]}"


def parse_changes(text: str) -> dict[int, Action] | None:
    """As in `13=reset_gpu 119=ignore`. None if it is anything else."""
    words = re.sub(r" *= *", "=", " ".join(text.lower().replace(",", " ").split())).split()
    changes = {int(match[1]): Action(match[2]) for word in words if (match := _CHANGE.fullmatch(word))}
    return changes if len(changes) == len(words) else None
