"""Times of a booking as people type them. They go to the server as local times, which it checks against the zone."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

from gpuaas.cli import arguments
from gpuaas.wire.problem import Problem

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_AND_TIME = r"(?:([a-z]{3,9}|\d{4}[-/.]\d\d?[-/.]\d\d?),? (?:at )?)?(\d\d?)(?::(\d\d))?(?: ?([ap])m)?"


def zone(name: str | None) -> ZoneInfo:
    """Without a name, this machine's."""
    try:
        name = name or tzlocal.get_localzone_name() or "UTC"
    except LookupError:
        raise Problem("This machine's time zone has no IANA name. Give one with --time-zone.") from None
    if not (known := next((each for each in available_timezones() if each.lower() == name.lower()), None)):
        raise Problem(f"There is no time zone '{name}'. Give an IANA name, such as Europe/Berlin.")
    return ZoneInfo(known)


def read(text: str, where: ZoneInfo, after: datetime | str = "now") -> datetime | str:
    """A clock time or a weekday means the first one after `after`."""
    words = " ".join(text.lower().split())
    if words == "now":
        return words
    now = datetime.now(UTC)
    since = now if isinstance(after, str) else after
    since = since.astimezone(where).replace(tzinfo=None) if since.tzinfo else since
    try:
        if words.startswith(("+", "in ")):
            return (now + timedelta(seconds=arguments.seconds(words.lstrip("+in")))).replace(microsecond=0)
        if (match := re.fullmatch(_DAY_AND_TIME, words)) and (match[3] or match[4]):
            return _on_day(match[1], _clock(*match.groups()[1:]), since, now.astimezone(where).date())
        return datetime.fromisoformat(words.upper())
    except (ValueError, OverflowError):
        raise Problem(
            f"'{text}' is not a time. Write 14:00, 'tue 2pm', 'tomorrow 9:30', 'in 2h', now, or, with the year first, "
            "'2027-03-02 14:00'."
        ) from None


def _clock(hour: str, minute: str | None, half: str | None) -> time:
    if half and not 1 <= int(hour) <= 12:
        raise ValueError
    return time(int(hour) % 12 + 12 * (half == "p") if half else int(hour), int(minute or 0))


def _on_day(day: str | None, clock: time, since: datetime, today: date) -> datetime:
    if day in ("today", "tomorrow"):
        return datetime.combine(today + timedelta(days=day == "tomorrow"), clock)
    if day and day[0].isdigit():
        return datetime.combine(date(*map(int, re.split(r"\D", day))), clock)
    for ahead in range(8):
        candidate = datetime.combine(since.date() + timedelta(days=ahead), clock)
        if candidate > since and _WEEKDAYS[candidate.weekday()].startswith(day or ""):
            return candidate
    raise ValueError
