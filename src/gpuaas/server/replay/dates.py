"""Times as people write them. A ValueError's text completes "'01/02/2027' ..."."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

from dateutil import parser

_NUMERIC = re.compile(r"(?<![0-9:./-])([0-9]{1,2})([/.-]) ?([0-9]{1,2})\2 ?[0-9]{2,4}")
_FILLERS = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
_NOT_A_TIME = "is not a time. Write seconds, or 2027-01-31T14:00:00Z."


class _UnknownZone(Exception):
    pass


def _zone(name: str | None, offset: int | None) -> timezone | None:
    if offset is None and name:
        raise _UnknownZone(name)
    return None if offset is None else timezone(timedelta(seconds=offset))


def _day_first(text: str) -> bool | None:
    """None if it does not show. Nobody puts the month first between points."""
    if not (date := _NUMERIC.search(text)):
        return None
    return True if int(date[1]) > 12 or date[2] == "." else False if int(date[3]) > 12 else None


class Dates:
    """Those of one file. The ones that can be read only one way settle how to read 01/02/2027."""

    def __init__(self, texts: Iterable[str], day_first: bool | None) -> None:
        shown = {_day_first(text) for text in texts} - {None}
        self._day_first = shown.pop() if day_first is None and len(shown) == 1 else day_first
        self._zoned: bool | None = None

    def timestamp(self, text: str) -> float:
        time = self._parse(unicodedata.normalize("NFKC", text))
        if self._zoned not in (None, zoned := time.tzinfo is not None):
            raise ValueError(
                f"has {'an' if zoned else 'no'} offset, unlike the times above it. Give all one, or none."
            )
        self._zoned = zoned
        if not 1970 <= time.year < 3000:
            raise ValueError("is not between the years 1970 and 2999.")
        return (time if zoned else time.replace(tzinfo=UTC)).timestamp()

    def _parse(self, text: str) -> datetime:
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        day_first = False
        if (date := _NUMERIC.search(text)) and int(date[1]) != int(date[3]):
            if self._day_first is None and _day_first(text) is None:
                raise ValueError(
                    "is ambiguous: the day or the month may be first. Give --day-first or --month-first."
                )
            if None not in (self._day_first, _day_first(text)) and self._day_first != _day_first(text):
                raise ValueError(f"does not have the {'day' if self._day_first else 'month'} first.")
            day_first = bool(self._day_first or _day_first(text))
        # dateutil reads GMT+1 as POSIX does, which is west of Greenwich.
        text = re.sub(r"(?:GMT|UTC)(?=[+-][0-9])", "", text)
        try:
            one, other = (
                parser.parse(text, default=each, dayfirst=day_first, tzinfos=_zone) for each in _FILLERS
            )
        except _UnknownZone as zone:
            raise ValueError(
                f"names the zone {zone}, and such names are not unique. Write +01:00 or Z."
            ) from None
        except (ValueError, ArithmeticError):
            raise ValueError(_NOT_A_TIME) from None
        if one != other:
            raise ValueError("lacks its year, month or day. Write 2027-01-31T14:00:00Z.")
        return one
