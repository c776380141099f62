"""Reads the NVIDIA driver's Xid errors from a kernel log. The actions follow NVIDIA's Xid catalogue."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from gpuaas.agent.discovery.cards import with_faults
from gpuaas.agent.discovery.text import PCI_ADDRESS, BadReport, pci_address
from gpuaas.wire.hardware import Gpu


class Action(StrEnum):
    IGNORE = "ignore"
    RESTART_APPLICATION = "restart_application"
    INVESTIGATE = "investigate"
    RESET_GPU = "reset_gpu"
    RESTART_HOST = "restart_host"
    CHECK_HARDWARE = "check_hardware"


class Xid(Struct, frozen=True, kw_only=True):
    pci_address: str
    code: int
    count: int
    meaning: str | None
    action: Action


_OFF_THE_BUS, _RECOVERY = 79, 154
_CATALOGUE = {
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
    _OFF_THE_BUS: ("fallen off the bus", Action.RESTART_HOST),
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
_CURES = {
    Action.RESET_GPU: "Reset the GPU.",
    Action.RESTART_HOST: "Restart the host.",
    Action.CHECK_HARDWARE: "Check the hardware.",
}

_XID = re.compile(rf"NVRM:\s+Xid\s+\((?:PCI:)?({PCI_ADDRESS})[^)\n]{{0,40}}\):\s+([0-9]{{1,4}})(?=[,\s])(.*)")
_FALLEN = re.compile(rf"NVRM: GPU (?:at )?({PCI_ADDRESS}):? (?:GPU )?has fallen off the bus")
_NEW_RECOVERY = re.compile(r"to 0x[0-9a-f]+ \(([^)]{1,60})\)")
_KERNEL_LINE = re.compile(
    r"NVRM:|kernel:|Linux version"
    r"|^[ \t]*(?:(?:<[0-9]+>)?\[[^\]\n]{0,40}[0-9][.:][0-9]"  # dmesg, with either kind of time
    r"|kern +:|[0-9-]{10}T[0-9:]{8}"  # dmesg --decode, --time-format iso
    r"|[0-9]+,[0-9]+,[0-9]+,[-c+][,;])",  # /dev/kmsg
    re.MULTILINE,
)


def parse_xids(text: str) -> list[Xid]:
    if not _KERNEL_LINE.search(text):
        raise BadReport("has no line that looks like the kernel's")
    text = text.replace("\r", "\n")
    last_line = text.rpartition("\n")[2]
    if "NVRM: Xid" in last_line and not _XID.search(last_line):
        raise BadReport("is cut off in the middle of an Xid")
    counts: Counter[tuple[str, int]] = Counter()
    last_message = {}
    for match in _XID.finditer(text):
        key = (pci_address(match[1]) or match[1], int(match[2]))
        counts[key] += 1
        last_message[key] = match[3]
    # The driver does not always get as far as logging the Xid.
    for address in _FALLEN.findall(text):
        counts.setdefault((pci_address(address) or address, _OFF_THE_BUS), 1)

    xids = []
    for (address, code), count in sorted(counts.items()):
        meaning, action = _classify(code, last_message.get((address, code), ""))
        xids.append(Xid(pci_address=address, code=code, count=count, meaning=meaning, action=action))
    return xids


def with_xids(gpu: Gpu, xids: Sequence[Xid]) -> Gpu:
    own = [xid for xid in xids if gpu.vendor == "nvidia" and xid.pci_address == gpu.pci_address]
    return with_faults(
        gpu, [f"Xid {xid.code}: {xid.meaning}. {_CURES[xid.action]}" for xid in own if xid.action in _CURES]
    )


def _classify(code: int, message: str) -> tuple[str | None, Action]:
    if code != _RECOVERY or not (match := _NEW_RECOVERY.search(message)):
        return _CATALOGUE.get(code, (None, Action.INVESTIGATE))
    meaning = f"the recovery action is now {match[1]}"
    if match[1] == "None":
        return meaning, Action.IGNORE
    return meaning, Action.RESTART_HOST if "reboot" in match[1].lower() else Action.RESET_GPU
