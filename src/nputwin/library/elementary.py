"""Elementary functions written on the core's few. Each takes and returns wide floats, and keeps its digits near zero.

The series are long enough for float64, since the float64 engine runs the same lowering.
"""

import math
from collections.abc import Sequence

from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor
from nputwin.library.activations import log1p

_HUGE = 2.0**28
"""From here on, `x * x + 1` is `x * x` even in float64."""


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The coefficients start with the constant."""
    total = fn.full((), coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _odd(x: Tensor, of_magnitude: Tensor) -> Tensor:
    """An odd function of x, from its value at `abs(x)`."""
    return fn.where(x > 0, of_magnitude, fn.where(x < 0, -of_magnitude, x))


def expm1(x: Tensor) -> Tensor:
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 16)])
    return fn.where(abs(x) < 0.5, series, fn.exp(x) - 1)


def softplus(x: Tensor) -> Tensor:
    return fn.maximum(x, 0) + log1p(fn.exp(-abs(x)))


def tan(x: Tensor) -> Tensor:
    return fn.sin(x) / fn.cos(x)


def atan(x: Tensor) -> Tensor:
    # The angle is measured from the nearest of 0, 45 and 90 degrees, which leaves a tangent of at most 0.42.
    size = abs(x)
    is_low, is_high = size < math.sqrt(2) - 1, size > math.sqrt(2) + 1
    t = fn.where(is_low, size, fn.where(is_high, -1, size - 1) / fn.where(is_high, size, size + 1))
    rest = t * _polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(20)])
    return _odd(x, fn.where(is_low, rest, fn.where(is_high, rest + math.pi / 2, rest + math.pi / 4)))


def asin(x: Tensor) -> Tensor:
    return atan(x / fn.sqrt((1 - x) * (1 + x)))


def acos(x: Tensor) -> Tensor:
    return 2 * atan(fn.sqrt((1 - x) / (1 + x)))


def _half_exp(x: Tensor) -> Tensor:
    """Finite for the last x whose `exp` is not."""
    root = fn.exp(0.5 * x)
    return 0.5 * root * root


def sinh(x: Tensor) -> Tensor:
    grown = expm1(abs(x))
    return _odd(x, fn.where(abs(x) > 80, _half_exp(abs(x)), 0.5 * (grown + grown / (grown + 1))))


def cosh(x: Tensor) -> Tensor:
    grown = fn.exp(abs(x))
    return fn.where(abs(x) > 80, _half_exp(abs(x)), 0.5 * (grown + 1 / grown))


def asinh(x: Tensor) -> Tensor:
    size = abs(x)
    moderate = log1p(size + size * size / (1 + fn.sqrt(1 + size * size)))
    return _odd(x, fn.where(size > _HUGE, fn.log(size) + math.log(2), moderate))


def acosh(x: Tensor) -> Tensor:
    return fn.where(x > _HUGE, fn.log(x) + math.log(2), log1p(x - 1 + fn.sqrt(x - 1) * fn.sqrt(x + 1)))


def atanh(x: Tensor) -> Tensor:
    return _odd(x, 0.5 * log1p(2 * abs(x) / (1 - abs(x))))
