from datetime import UTC, datetime, timedelta

import pytest

from gpuaas.server.kit.errors import Invalid
from gpuaas.server.reservations import times

NOW = datetime(2027, 3, 1, tzinfo=UTC)


def spans(start, end, repeat=None, zone="Europe/Berlin"):
    found = times.spans(
        *map(datetime.fromisoformat, (start, end)), times.zone(zone), repeat, NOW, timedelta(days=366)
    )
    return [(f"{span.start:%m-%d %H:%M}", (span.end - span.start) / timedelta(hours=1)) for span in found]


def test_a_repeat_keeps_its_local_hour_when_the_clocks_change():
    assert spans("2027-03-23T14:00", "2027-03-23T18:00", "FREQ=WEEKLY;COUNT=2") == [
        ("03-23 13:00", 4),
        ("03-30 12:00", 4),
    ]
    in_utc = spans("2027-10-26T12:00Z", "2027-10-26T16:00Z", "FREQ=WEEKLY;COUNT=2")
    assert in_utc == [("10-26 12:00", 4), ("11-02 13:00", 4)]


def test_a_night_in_which_the_clocks_change_is_as_long_as_it_really_is():
    assert [hours for _, hours in spans("2027-03-26T22:00", "2027-03-27T06:00", "FREQ=DAILY;COUNT=3")] == [
        8,
        7,
        8,
    ]
    assert spans("2027-10-30T22:00", "2027-10-31T06:00") == [("10-30 20:00", 9)]


def test_an_offset_settles_a_time_that_occurs_twice():
    assert spans("2027-10-31T02:30+01:00", "2027-10-31T04:00", "FREQ=DAILY;COUNT=2") == [
        ("10-31 01:30", 1.5),
        ("11-01 01:30", 1.5),
    ]


@pytest.mark.parametrize(
    ("rule", "days"),
    [
        (" rrule:freq=weekly; byday=tu,th; until=20270311; ", ["03-02", "03-04", "03-09", "03-11"]),
        ("FREQ=DAILY;INTERVAL=2;UNTIL=20270304T130000Z", ["03-02", "03-04"]),
        ("FREQ=DAILY;INTERVAL=2;UNTIL=20270304T125959Z", ["03-02"]),
        ("FREQ=MONTHLY;BYDAY=-1FR;COUNT=2", ["03-26", "04-30"]),
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=29;COUNT=1", ["02-29"]),
    ],
)
def test_rules_give_their_dates(rule, days):
    assert [start[:5] for start, _ in spans("2027-03-02T14:00", "2027-03-02T15:00", rule)] == days


@pytest.mark.parametrize(
    ("start", "end", "rule", "cause"),
    [
        ("2027-02-28T10:00", "2027-03-02T10:00", None, "start: Sun 2027-02-28 10:00 CET is in the past"),
        ("2027-03-02T10:00", "2027-03-02T09:00", None, "end: .* is not after the start"),
        (
            "2027-03-28T02:30",
            "2027-03-28T05:00",
            None,
            "start: 2027-03-28 02:30 does not exist in Europe/Berlin",
        ),
        (
            "2027-10-31T01:00",
            "2027-10-31T02:30",
            None,
            r"end: 2027-10-31 02:30 occurs twice .*\+0200 or \+0100",
        ),
        (
            "2027-03-26T02:30",
            "2027-03-26T05:00",
            "FREQ=DAILY;COUNT=5",
            "repeat: 2027-03-28 02:30 does not exist",
        ),
        ("2028-03-02T10:00", "2028-03-02T11:00", None, "more than 366 days ahead"),
        *(
            ("2027-03-02T10:00", "2027-03-02T11:00", rule, cause)
            for rule, cause in {
                "FREQ=WEEKLY": "endless",
                "FREQ=YEARLY;BYSECOND=0,1;COUNT=1": "at most hourly",
                "FREQ=HOURLY;COUNT=367": "more than 366 occurrences",
                "FREQ=HOURLY;UNTIL=20280101": "more than 366 occurrences",
                "FREQ=MONTHLY;COUNT=14": "more than 366 days ahead",
                "FREQ=YEARLY;UNTIL=99990101": "more than 366 days ahead",
                "FREQ=SECONDLY;COUNT=2": "needs a FREQ",
                "FREQ=DAILY;INTERVAL=0;COUNT=2": "cannot read 'INTERVAL=0'",
                "every tuesday": "cannot read",
                "FREQ=DAILY;COUNT=2;UNTIL=20270401": "not both",
                "FREQ=DAILY;UNTIL=20271345": "not a date",
                "FREQ=HOURLY;BYMONTH=2;BYMONTHDAY=30;COUNT=1": "matches no time",
                "FREQ=DAILY;UNTIL=20270101": "matches no time",
            }.items()
        ),
    ],
)
def test_a_bad_time_is_refused_with_its_cause(start, end, rule, cause):
    with pytest.raises(Invalid, match=cause):
        spans(start, end, rule)


@pytest.mark.parametrize(
    ("zone", "cause"), [(None, "has no offset"), ("../etc/passwd", "no zone"), ("Mars", "no zone")]
)
def test_a_local_time_needs_a_real_zone(zone, cause):
    with pytest.raises(Invalid, match=cause):
        spans("2027-03-02T10:00", "2027-03-02T11:00", zone=zone)
