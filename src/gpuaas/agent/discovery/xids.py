"""Reads the NVIDIA driver's Xid errors from a kernel log."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from gpuaas.agent.discovery.cards import with_faults
from gpuaas.agent.discovery.text import PCI_ADDRESS, BadReport, pci_address
from gpuaas.wire.hardware import Gpu
from gpuaas.wire.xids import CURES, OFF_THE_BUS, Action, classify, in_words


class Xid(Struct, frozen=True, kw_only=True):
    pci_address: str
    code: int
    count: int
    meaning: str | None
    action: Action


_XID = re.compile(rf"NVRM:\s+Xid\s+\((?:PCI:)?({PCI_ADDRESS})[^)\n]{{0,40}}\):\s+([0-9]{{1,4}})(?=[,\s])(.*)")
_FALLEN = re.compile(rf"NVRM: GPU (?:at )?({PCI_ADDRESS}):? (?:GPU )?has fallen off the bus")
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
        counts.setdefault((pci_address(address) or address, OFF_THE_BUS), 1)

    xids = []
    for (address, code), count in sorted(counts.items()):
        meaning, action = classify(code, last_message.get((address, code), ""))
        xids.append(Xid(pci_address=address, code=code, count=count, meaning=meaning, action=action))
    return xids


def xid_in(line: str) -> tuple[str, int, str] | None:
    """Its PCI address, its code and the rest of its message."""
    if match := _XID.search(line):
        return pci_address(match[1]) or match[1], int(match[2]), match[3]
    if match := _FALLEN.search(line):
        return pci_address(match[1]) or match[1], OFF_THE_BUS, ""
    return None


def with_xids(gpu: Gpu, xids: Sequence[Xid]) -> Gpu:
    own = [xid for xid in xids if gpu.vendor == "nvidia" and xid.pci_address == gpu.pci_address]
    return with_faults(
        gpu, [in_words(xid.code, xid.meaning, xid.action) for xid in own if xid.action in CURES]
    )
