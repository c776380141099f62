import pytest
import typer

from gpuaas.cli import arguments
from gpuaas.wire.problem import Problem


@pytest.mark.parametrize("text", ["90m", "1h30m", "1.5h", "1H 30M", " 1 hour 30 mins ", "5400s"])
def test_a_duration_is_read_as_people_write_it(text):
    assert arguments.seconds(text) == 5400


@pytest.mark.parametrize("text", ["", "90", "1:30:00", "1h30", "-5m", "0s", "1,5h", "2 months", "h"])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(typer.BadParameter):
        arguments.seconds(text)


def test_gpu_counts_take_lists_and_ranges():
    assert arguments.counts("1-3, 8") == [1, 2, 3, 8]
    for text in ("", "3-1", "1,,2", "all"):
        with pytest.raises(Problem):
            arguments.counts(text)


def test_amounts_are_read_as_people_type_them_or_refused_with_the_cause():
    assert [str(arguments.amount(text)) for text in ("10", "10.00", " 10.5 ", ".5")] == [
        "10",
        "10.00",
        "10.5",
        "0.5",
    ]
    for text, cause in (
        ("1,000", "ambiguous.*1000 or 1.000"),
        ("10,5", "decimal point"),
        ("-5", "negative"),
        ("ten", "digits"),
    ):
        with pytest.raises(typer.BadParameter, match=cause):
            arguments.amount(text)
