"""The vendors' ways of spelling values, and of saying that they have none."""

import re
from collections.abc import Iterable

MIB = 1024 * 1024
REPORT_LIMIT_MIB = 16

PCI_ADDRESS = r"(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"

_ESCAPE_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_UNKNOWN = {
    "",
    "n/a",
    "unknown",
    "unknown error",
    "err!",
    "not supported",
    "not found",
    "insufficient permissions",
    "gpu is lost",
    "gpu requires reset",
    "requested functionality has been deprecated",
}


class BadReport(Exception):
    """The message completes a sentence that starts with the report's name."""


def decode(data: bytes) -> str:
    return _ESCAPE_CODE.sub("", data.decode("utf-8-sig", errors="replace"))


def printable(text: str) -> str:
    """On one line, and without the control characters that would reach terminals and the database."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


def known(value: str | None) -> str | None:
    words = printable(value or "")
    return None if words.strip("[]").lower() in _UNKNOWN else words


def whole_number(value: str | None, unit: str = "") -> int | None:
    match = re.fullmatch(rf"([0-9]{{1,18}})(?:\.[0-9]+)? ?(?:{unit})?", known(value) or "")
    return int(match[1]) if match else None


def measure(value: str | None, unit: str = "") -> float | None:
    match = re.fullmatch(rf"([0-9]{{1,9}}(?:\.[0-9]+)?) ?(?:{unit})?", known(value) or "")
    return float(match[1]) if match else None


def first_measure(values: Iterable[str | None], unit: str = "") -> float | None:
    return next((found for value in values if (found := measure(value, unit)) is not None), None)


def pci_address(value: str | None) -> str | None:
    """As sysfs spells it. nvidia-smi pads the domain to eight digits, and an Xid has no function."""
    value = known(value) or ""
    if not re.fullmatch(PCI_ADDRESS, value):
        return None
    slot, _, function = value.lower().partition(".")
    domain, bus, device = ["0", *slot.split(":")][-3:]
    return f"{int(domain, 16):04x}:{bus}:{device}.{function or 0}"
