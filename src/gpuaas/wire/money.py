"""Money is stored in whole millionths of the currency, and travels as a decimal string."""

from decimal import Decimal

MICROS = 1_000_000


def to_micros(amount: Decimal) -> int:
    return int(amount.scaleb(6))


def from_micros(micros: int) -> Decimal:
    """Two decimal places, or as many more as it takes to be exact: 4.50, 0.00125."""
    whole, fraction = divmod(abs(micros), MICROS)
    places = f"{fraction:06}".rstrip("0").ljust(2, "0")
    return Decimal(f"{'-' if micros < 0 else ''}{whole}.{places}")
