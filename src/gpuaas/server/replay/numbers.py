"""Numbers and durations as people write them. A ValueError's text completes "'1,500' ..."."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?[0-9])"
        rf"(?:[0-9]{{0,20}}|[1-9][0-9]{{0,2}}(?:[{other} '][0-9]{{2,3}}){{0,4}}[{other} '][0-9]{{3}})"
        rf"(?:[{mark}][0-9]{{0,20}})?(?:[eE][+-]?[0-9]{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(
    r"(?:([0-9]{1,5})(?:-| days?,? ))?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]{1,9})?)"
)
_PART = re.compile(r"([0-9.,]+) *([a-z]+) *")


def readings(text: str) -> dict[str, Decimal]:
    """Its value with each decimal mark that it could have been written with."""
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'").strip("$€£¥ ")
    return {
        mark: Decimal(re.sub(rf"[^0-9eE+{mark}-]", "", text).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


class Numbers:
    """Those of one file. The ones that can be read only one way settle how to read 1,500 and 1.500."""

    def __init__(self, texts: Iterable[str], *, points_usual: bool) -> None:
        found = (readings(text) for text in set(texts) if "." in text or "," in text)
        marks = {mark for each in found if len(each) == 1 for mark in each}
        self._mark = min(marks) if len(marks) == 1 else None
        self._points_usual = points_usual and not marks

    def number(self, text: str) -> Decimal:
        if text.isascii() and text.isdigit():
            return Decimal(text)
        if not (found := readings(text)):
            raise ValueError("is not a number.")
        if len(values := set(found.values())) == 1:
            return values.pop()
        if self._points_usual and "," not in text:
            return found["."]
        if self._mark is None:
            raise ValueError(
                f"is ambiguous: it may be {min(values)} or {max(values)}. Write {max(values)}, or {min(values)}0."
            )
        return found[self._mark]

    def whole(self, text: str, least: int, most: int) -> int:
        if not least <= (value := self.number(text)) <= most or value % 1:
            raise ValueError(f"is not a whole number from {least} to {most:,}.")
        return int(value)

    def seconds(self, text: str, unit_seconds: int) -> Decimal:
        if text.isdecimal() or readings(text):
            return self.number(text) * unit_seconds
        if clock := _CLOCK.fullmatch(text):
            days, hours, minutes, seconds = (Decimal(part.replace(",", ".")) for part in clock.groups("0"))
            return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        if re.fullmatch(r"[0-9]+:[0-9]{2}", text):
            raise ValueError(f"is ambiguous: it may be hours or minutes. Write {text}:00 or 0:{text:0>5}.")
        parts = _PART.findall(text.lower()) if len(text) < 64 else []
        if not parts or _PART.sub("", text.lower()) or any(unit not in UNITS for _, unit in parts):
            raise ValueError("is not a duration. Write seconds, 1h30m or 01:30:00.")
        return sum((self.number(count) * UNITS[unit] for count, unit in parts), Decimal(0))
