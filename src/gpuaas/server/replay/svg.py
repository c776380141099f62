"""The few shapes and scales that the chart is made of."""

import math
from datetime import UTC, datetime
from html import escape

INK, MUTED, GRID = "#1f2933", "#616e7c", "#e4e7eb"
_TIME_STEPS = [1, 5, 10, 30, 60, 120, 300, 600, 1800, *(3600 * n for n in (1, 2, 3, 6, 12, 24, 48, 168, 336))]
_TIME_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def shape(name: str, content: str = "", /, **attributes: object) -> str:
    """`content` is markup."""
    values = {
        key: round(value, 1) if isinstance(value, float) else value for key, value in attributes.items()
    }
    listed = "".join(f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in values.items())
    return f"<{name}{listed}>{content}</{name}>"


def words(content: str) -> str:
    """As markup. XML has no way to write most control characters."""
    return escape("".join(each if each.isprintable() else "\ufffd" for each in content))


def text(x: float, y: float, content: str, fill: str = MUTED, **attributes: object) -> str:
    return shape("text", words(content), x=x, y=y, fill=fill, **attributes)


def rule(x1: float, y1: float, x2: float, y2: float, stroke: str = GRID, **attributes: object) -> str:
    return shape("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **attributes)


def round_step(least: float) -> int:
    power = 10 ** math.floor(math.log10(max(least, 1)))
    return next(int(power * each) for each in (1, 2, 5, 10) if power * each >= least)


def time_ticks(start: float, end: float, *, dated: bool = False) -> list[tuple[float, str]]:
    """Dates in UTC, or else the time since `start`."""
    least = (end - start) / 9
    step = next((each for each in _TIME_STEPS if each >= least), 0) or 86400 * round_step(least / 86400)
    if not dated:
        unit, name = next(each for each in _TIME_UNITS if step >= each[0])
        return [(start + at, f"{at // unit} {name}") for at in range(0, int(end - start) + 1, step)]
    form = "%Y-%m-%d" if step >= 86400 else "%m-%d %H:%M" if step >= 60 else "%H:%M:%S"
    times = range(math.ceil(start / step) * step, int(end) + 1, step)
    return [(at, datetime.fromtimestamp(at, UTC).strftime(form)) for at in times]
