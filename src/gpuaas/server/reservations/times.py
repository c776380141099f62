"""From times as they were typed to instants. A repeat keeps its local hours, whatever the clocks do."""

import calendar
import itertools
import re
from datetime import MAXYEAR, UTC, datetime, timedelta, tzinfo
from functools import cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from gpuaas.server.kit.errors import Invalid

MAX_OCCURRENCES = 366
_FREQUENCIES = ("HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY")
_RANGES = {
    "INTERVAL": (1, 10_000),
    "COUNT": (1, 10**9),
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTH": (1, 12),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYSETPOS": (-366, 366),
}
_DAY = "MO|TU|WE|TH|FR|SA|SU"
_PATTERNS = {
    "FREQ": "[A-Z]+",
    "WKST": _DAY,
    "BYDAY": rf"([+-]?[1-9]\d?)?({_DAY})(,([+-]?[1-9]\d?)?({_DAY}))*",
    "UNTIL": r"\d{8}(T\d{6}Z?)?",
}
Typed = datetime | Literal["now"]


class Span(NamedTuple):
    start: datetime
    end: datetime


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone(name: str | None) -> ZoneInfo | None:
    if name is None:
        return None
    if not (known := _zone_names().get(name.strip().lower())):
        raise Invalid(f"time_zone: there is no zone '{name}'. Give an IANA name, such as Europe/Berlin.")
    return ZoneInfo(known)


def in_words(time: datetime, where: tzinfo | None = None) -> str:
    local = time.astimezone(where or UTC)
    return f"{local:%a %Y-%m-%d %H:%M}{f':{local:%S}' if local.second else ''} {local:%Z}"


def instant(field: str, time: Typed, where: tzinfo | None, now: datetime) -> datetime:
    if isinstance(time, str):
        return now
    if time.tzinfo:
        return time.astimezone(UTC)
    if where is None:
        raise Invalid(
            f"{field}: {time:%Y-%m-%dT%H:%M:%S} has no offset. Add one, such as Z, or give time_zone."
        )
    first, second = (time.replace(tzinfo=where, fold=fold) for fold in (0, 1))
    if first.utcoffset() == second.utcoffset():
        return first.astimezone(UTC)
    local = f"{field}: {time:%Y-%m-%d %H:%M}"
    if first.timestamp() > second.timestamp():
        raise Invalid(
            f"{local} does not exist in {where}, because the clocks go forward. Choose another time."
        )
    cure = (
        "Choose another hour"
        if field == "repeat"
        else f"Add the offset that you mean, {first:%z} or {second:%z}"
    )
    raise Invalid(f"{local} occurs twice in {where}, because the clocks go back, so it is ambiguous. {cure}.")


def one_span(start: Typed, end: Typed | timedelta, where: tzinfo | None, now: datetime) -> Span:
    begins = instant("start", start, where, now)
    ends = begins + end if isinstance(end, timedelta) else instant("end", end, where, now)
    if ends <= begins:
        raise Invalid(f"end: {in_words(ends, where)} is not after the start, {in_words(begins, where)}.")
    if begins < now:
        raise Invalid(f"start: {in_words(begins, where)} is in the past. Choose a later time, or 'now'.")
    return Span(begins, ends)


def spans(
    start: Typed,
    end: Typed | timedelta,
    where: tzinfo | None,
    repeat: str | None,
    now: datetime,
    horizon: timedelta,
) -> list[Span]:
    """Without a zone, a repeat keeps the offset of its start."""
    first = one_span(start, end, where, now)
    found = [first]
    if repeat is not None and first.start <= now + horizon:
        where = where or (start.tzinfo if isinstance(start, datetime) else None) or UTC
        local_start, local_end = (time.astimezone(where).replace(tzinfo=None) for time in first)
        found = []
        for local in _repeats(repeat, local_start, where, horizon):
            begins = first.start if local == local_start else instant("repeat", local, where, now)
            if isinstance(end, timedelta) or local == local_start:
                ends = begins + (first.end - first.start)
            else:
                ends = instant("repeat", local + (local_end - local_start), where, now)
            if ends <= begins:
                raise Invalid(
                    f"repeat: on {local:%Y-%m-%d} the end would not be after the start. Give a duration."
                )
            found.append(Span(begins, ends))
    if found[-1].start > now + horizon:
        raise _too_far(
            f"{'repeat' if len(found) > 1 else 'start'}: {in_words(found[-1].start, where)} is", horizon
        )
    return found


def _too_far(what: str, horizon: timedelta) -> Invalid:
    return Invalid(f"{what} more than {horizon.days} days ahead (reservation.horizon_days). Book up to then.")


def _parts(rule: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, re.sub(r"\s", "", rule).upper().removeprefix("RRULE:").split(";")):
        name, _, value = part.partition("=")
        if name in _RANGES:
            (low, high), many = _RANGES[name], name.startswith("BY") and name not in ("BYMINUTE", "BYSECOND")
            valid = re.fullmatch(r"[+-]?[0-9]{1,9}" + r"(,[+-]?[0-9]{1,9})*" * many, value) and all(
                low <= int(each) <= high and (low >= 0 or int(each)) for each in value.split(",")
            )
        else:
            valid = name in _PATTERNS and bool(re.fullmatch(_PATTERNS[name], value, re.ASCII))
        if not valid and name in ("BYMINUTE", "BYSECOND") and "," in value:
            raise Invalid(f"repeat: {name} takes one value, since a booking repeats at most hourly.")
        if not valid or name in parts:
            raise Invalid(
                f"repeat: cannot read '{part[:60]}'. Give an RRULE such as FREQ=WEEKLY;BYDAY=TU;COUNT=10."
            )
        parts[name] = value
    if parts.get("FREQ") not in _FREQUENCIES:
        raise Invalid(f"repeat: needs a FREQ, which is one of {', '.join(_FREQUENCIES)}.")
    if "COUNT" not in parts and "UNTIL" not in parts:
        raise Invalid("repeat: this rule is endless. Give it an end with COUNT or UNTIL.")
    if "COUNT" in parts and "UNTIL" in parts:
        raise Invalid("repeat: give either COUNT or UNTIL, not both.")
    if "BYSETPOS" in parts and parts["FREQ"] in ("HOURLY", "DAILY"):
        raise Invalid("repeat: BYSETPOS needs a FREQ of WEEKLY, MONTHLY or YEARLY.")
    return parts


def _until(text: str, where: tzinfo) -> datetime:
    """A date alone takes in its whole day."""
    try:
        until = datetime.fromisoformat(text if "T" in text else f"{text}T235959")
        return until.astimezone(where).replace(tzinfo=None) if until.tzinfo else until
    except (ValueError, OverflowError):
        raise Invalid(f"repeat: UNTIL={text} is not a date.") from None


def _twin_year(year: int, years: int) -> int:
    """The last one from which the calendar is the same for so long."""

    def pattern(first: int) -> list[tuple[int, bool]]:
        return [
            (calendar.weekday(each, 1, 1), calendar.isleap(each)) for each in range(first - 1, first + years)
        ]

    return next(twin for twin in range(MAXYEAR - years, 0, -1) if pattern(twin) == pattern(year))


def _repeats(rule: str, start: datetime, where: tzinfo, horizon: timedelta) -> list[datetime]:
    from dateutil.rrule import rrulestr

    parts = _parts(rule)
    count = int(parts.pop("COUNT", 0))
    until = _until(parts.pop("UNTIL"), where) if "UNTIL" in parts else datetime.max  # noqa: DTZ901
    too_many = Invalid(
        f"repeat: has more than {MAX_OCCURRENCES} occurrences, which is the limit. End it sooner."
    )
    if count > MAX_OCCURRENCES:
        raise too_many
    # dateutil looks for the next match up to the year 9999, which for 30 February takes many seconds from here.
    years = horizon.days // 365 + 2
    shift = _twin_year(start.year, years) - start.year
    found = []
    try:
        text = ";".join(f"{name}={value}" for name, value in parts.items())
        matches = rrulestr(text, dtstart=start.replace(year=start.year + shift))
        for match in itertools.islice(matches, count or MAX_OCCURRENCES + 1):
            if match.year - shift >= start.year + years:
                break
            if (local := match.replace(year=match.year - shift, microsecond=start.microsecond)) > until:
                break
            found.append(local)
    except (ValueError, IndexError):
        pass
    if len(found) > MAX_OCCURRENCES:
        raise too_many
    if not found:
        raise Invalid("repeat: matches no time from the start on. Check its days, and its UNTIL.")
    if len(found) < count or (not count and until.year >= start.year + years):
        raise _too_far("repeat: goes on until", horizon)
    return found
