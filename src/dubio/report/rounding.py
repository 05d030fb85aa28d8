"""Numbers as the Particle Data Group prints them."""

import decimal
import math
from decimal import Decimal

from sciform import Formatter

_PDG_DIGITS = Formatter(exp_mode="scientific", round_mode="pdg")
_EXACT = decimal.Context(prec=1000, rounding=decimal.ROUND_HALF_UP)


def common_exponent(value: float, error: float) -> int:
    """Return the power of ten to take out of a result, or 0 where it reads well without."""
    size = max(abs(value), error)
    return 0 if size >= 1e-3 and error < 1e4 else math.floor(math.log10(size))


def with_errors(value: float, lower: float, upper: float, exponent: int = 0) -> str:
    """Return a value with its errors, in units of 10^exponent.

    Errors within 10% of each other are averaged. An error keeps two digits if it begins with 100 to
    354, and else one. The value and the larger error follow the smaller one, so that value plus
    error is the interval's end to within one in the last digit.

    >>> with_errors(348.03, 29.8, 48.0)
    '348 +48 -30'
    """
    mean = (lower + upper) / 2
    if abs(upper - lower) < 0.1 * mean or mean == 0:
        return f"{to_precision(value, mean, exponent)} ± {_text(_rounded(mean), exponent)}"
    finer = min(error for error in (lower, upper) if error > 0)
    return "{} +{} -{}".format(*(to_precision(x, finer, exponent) for x in (value, upper, lower)))


def with_two_digits(value: float, lower: float, upper: float, exponent: int = 0) -> str:
    """Do as `with_errors` for an input, which its authors will have quoted to two digits.

    >>> with_two_digits(2089, 63.3, 63.3)
    '2089 ± 63'
    """
    down, up = (Decimal(f"{error:.1e}") if error else Decimal(0) for error in (lower, upper))
    exact, finer = Decimal(repr(float(value))), min(filter(None, (down, up)), default=None)
    numbers = [exact, down, up]
    if finer is not None:
        numbers[0] = _EXACT.quantize(exact, finer)
        shorter = [_EXACT.quantize(x, Decimal(1).scaleb(finer.adjusted())) for x in numbers]
        numbers = shorter if shorter == numbers else numbers  # invent no last zero
    exact, down, up = numbers
    text = _text(exact, exponent)
    if down != up:
        return f"{text} +{_text(up, exponent)} -{_text(down, exponent)}"
    return f"{text} ± {_text(up, exponent)}" if up else text


def with_power(value: float, lower: float, upper: float) -> str:
    """Do as `with_errors`, and take out a power of ten where that reads better.

    >>> with_power(6.6743e-11, 1.5e-15, 1.5e-15)
    '(6.67430 ± 0.00015) × 10⁻¹¹'
    """
    exponent = common_exponent(value, (lower + upper) / 2)
    text = with_errors(value, lower, upper, exponent)
    return f"({text}) × {power_of_ten(exponent)}" if exponent else text


def number_with_power(number: float, error: float) -> str:
    """Do as `to_precision`, and take out a power of ten where that reads better."""
    exponent = common_exponent(number, error)
    return to_precision(number, error, exponent) + f" × {power_of_ten(exponent)}" * bool(exponent)


def power_of_ten(exponent: int) -> str:
    return "10" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def to_precision(number: float, error: float, exponent: int = 0) -> str:
    """Return a number rounded to the last digit that its error keeps."""
    exact = Decimal(repr(float(number)))
    return _text(_EXACT.quantize(exact, _rounded(error)) if error else exact, exponent)


def _rounded(error: float) -> Decimal:
    return Decimal(str(_PDG_DIGITS(float(error))))


def _text(number: Decimal, exponent: int) -> str:
    return f"{_EXACT.scaleb(number, -exponent):zf}"
