"""Stripe counts in whole minor units. See https://docs.stripe.com/currencies."""

from gpuaas.server.kit.errors import Invalid
from gpuaas.wire.money import MICROS, from_micros

_NO_DECIMALS = {
    "BIF",
    "CLP",
    "DJF",
    "GNF",
    "JPY",
    "KMF",
    "KRW",
    "MGA",
    "PYG",
    "RWF",
    "VND",
    "VUV",
    "XAF",
    "XOF",
    "XPF",
}
_SENT_WITH_TWO_ZEROS = {"ISK", "UGX"}
_THREE_DECIMALS = {"BHD", "JOD", "KWD", "OMR", "TND"}
"""Stripe takes only multiples of ten of these."""
_MOST = 99_999_999


def _unit_micros(currency: str) -> int:
    return MICROS if currency in _NO_DECIMALS else MICROS // (1000 if currency in _THREE_DECIMALS else 100)


def step_micros(currency: str) -> int:
    """The least by which two card payments can differ."""
    return MICROS if currency in _NO_DECIMALS | _SENT_WITH_TWO_ZEROS else MICROS // 100


def to_minor(micros: int, currency: str) -> int:
    if micros % step_micros(currency):
        raise Invalid(f"amount: a card takes multiples of {from_micros(step_micros(currency))} {currency}.")
    if (minor := micros // _unit_micros(currency)) > _MOST:
        raise Invalid(
            f"amount: a card takes at most {from_micros(_MOST * _unit_micros(currency))} {currency} at once."
        )
    return minor


def to_micros(minor: int, currency: str) -> int:
    return minor * _unit_micros(currency)
