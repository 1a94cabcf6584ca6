"""gemmlowp's fixed-point arithmetic, which TFLite's integer kernels are defined by.

Numbers are held in int64 tensors. In a format of `bits` bits with i integer bits, one is `1 << (bits - 1 - i)`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.tensor import Operand, Tensor, as_tensor, cast, constant
from nputwin.lang.trace import Trace
from nputwin.library import quantise
from nputwin.ops.core import interpret


class Multiplier(NamedTuple):
    """A real factor as `mantissa * 2**(exponent - 31)`; either may be an array, for each channel."""

    mantissa: Any
    exponent: Any

    @classmethod
    def of(cls, factor: Any) -> "Multiplier":
        factor = np.asarray(factor, np.float64)
        fits = ((factor >= 0) & (factor < 2**31 - 0.5)).all()
        require(fits, "the scales must give a multiplier from 0 to 2^31", multiplier=float(factor.max()))
        fraction, exponent = np.frexp(factor)
        mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
        carry, exponent = mantissa >> 31, exponent.astype(np.int64)
        is_zero = exponent + carry < -31
        return cls(np.where(is_zero, 0, mantissa >> carry), np.where(is_zero, 0, exponent + carry))

    def times(self, x: Tensor) -> Tensor:
        """int32 by two roundings: to 31 bits with ties up, and then by the exponent with ties away from zero."""
        if np.max(self.exponent) > 30:
            return cast(multiply(long(x) << int(self.exponent), int(self.mantissa)), dtypes.int32)
        mantissa, shift = np.asarray(self.mantissa, np.int32), np.asarray(31 - self.exponent)
        return cast(quantise.rescale(x, mantissa, shift, double_round=True), dtypes.int32)

    def times_long(self, x: Tensor) -> Tensor:
        """int64 by one rounding, with a mantissa of 16 bits."""
        require(np.max(self.exponent) < 15, "the scales must give a multiplier below 2^14")
        mantissa = np.asarray(np.minimum((self.mantissa + (1 << 15)) >> 16, 0x7FFF), np.int32)
        return cast(quantise.rescale(x, mantissa, np.asarray(15 - self.exponent)), dtypes.int32)


def long(x: Tensor) -> Tensor:
    return cast(x, dtypes.int64)


def saturate(x: Tensor, bits: int = 32) -> Tensor:
    return fn.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)


def multiply(a: Tensor, b: Operand, bits: int = 32) -> Tensor:
    """The saturating, rounding, doubling high half of the product. Integer bits add up."""
    return saturate((a * b + (1 << bits - 2)) >> (bits - 1), bits)


def shift_right(x: Tensor, count: Operand) -> Tensor:
    """With ties away from zero."""
    half = (as_tensor(1, x.dtype) << count) >> 1
    return (x + half - cast((x < 0) & (half > 0), x.dtype)) >> count


def shift_left(x: Tensor, count: Operand, bits: int = 32) -> Tensor:
    return saturate(x << count, bits)


def leading_zeros(x: Tensor) -> Tensor:
    """Of 32 bits, for a positive number. A float64 holds it exactly, and so shows its exponent."""
    return 1054 - (fn.bitcast(cast(x, dtypes.float64), dtypes.int64) >> 52)


def _number(value: float, integer_bits: int, bits: int) -> int:
    """Constants of 16 bits are those of 32, rounded again."""
    wide = min(round(value * 2 ** (31 - integer_bits)), 2**31 - 1)
    return wide if bits == 32 else min(int(math.copysign((abs(wide) + (1 << 15)) >> 16, wide)), 2**15 - 1)


def exp_of_negative(x: Tensor, integer_bits: int, bits: int = 32) -> Tensor:
    """For x <= 0, with no integer bits: a Taylor series around -1/8, times a factor for each higher bit of x."""
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    reduced = (x & (quarter - 1)) - quarter
    t = shift_left(reduced, integer_bits, bits) + (1 << bits - 4)
    square = multiply(t, t, bits)
    higher = shift_right(multiply(square, square, bits), 2) + multiply(square, t, bits)
    series = t + shift_right(multiply(higher, _number(1 / 3, 0, bits), bits) + square, 1)
    centre = _number(math.exp(-1 / 8), 0, bits)
    result = saturate(multiply(series, centre, bits) + centre, bits)
    for power in range(-2, min(integer_bits, 5)):
        is_set = ((reduced - x) & (1 << fraction_bits + power)) > 0
        result = fn.where(is_set, multiply(result, _number(math.exp(-(2.0**power)), 0, bits), bits), result)
    if integer_bits > 5:
        result = fn.where(x < -(32 << fraction_bits), 0, result)
    return fn.where(fn.equal(x, 0), _number(1, 0, bits), result)


def _two_over_one_plus(x: Tensor, bits: int) -> Tensor:
    """For x in [0, 1], with two integer bits, by three steps of Newton's method."""
    half = (x + (1 << bits - 1)) >> 1
    estimate = multiply(half, _number(-32 / 17, 2, bits), bits) + _number(48 / 17, 2, bits)
    for _ in range(3):
        error = (1 << bits - 3) - multiply(half, estimate, bits)
        estimate = estimate + shift_left(multiply(estimate, error, bits), 2, bits)
    return estimate


def one_over_one_plus(x: Tensor, bits: int = 32) -> Tensor:
    return shift_left(_two_over_one_plus(x, bits), 1, bits)


def logistic(x: Tensor, integer_bits: int, bits: int = 32) -> Tensor:
    positive = one_over_one_plus(exp_of_negative(-abs(x), integer_bits, bits), bits)
    return fn.where(fn.equal(x, 0), 1 << bits - 2, fn.where(x > 0, positive, _number(1, 0, bits) - positive))


def tanh(x: Tensor, integer_bits: int, bits: int = 32) -> Tensor:
    ratio = _two_over_one_plus(exp_of_negative(-abs(x), integer_bits + 1, bits), bits)
    size = shift_left(ratio - (1 << bits - 3), 2, bits)
    return fn.where(fn.equal(x, 0), 0, fn.where(x < 0, -size, size))


def reciprocal(x: Tensor, integer_bits: int) -> tuple[Tensor, Tensor]:
    """For x > 0, a number with no integer bits, and how far it must be shifted right."""
    zeros = leading_zeros(x)
    return one_over_one_plus((x << zeros) - (1 << 31)), integer_bits - zeros


def inverse_sqrt(x: Tensor) -> tuple[Tensor, Tensor]:
    """For an integer x, a mantissa and an exponent as a `Multiplier` has them."""
    is_large = x >= 1 << 29
    reduced = fn.maximum(fn.where(is_large, x >> 2, x), 1)
    pairs = ((leading_zeros(reduced) - 1) >> 1) - 1
    half, shift = shift_right((reduced << 2 * pairs) >> 1, 1), 11 + long(is_large) - pairs
    estimate = as_tensor(1 << 28, dtypes.int64)
    for _ in range(5):
        cube = shift_left(multiply(multiply(estimate, estimate), estimate), 6)
        estimate = shift_left(multiply(estimate, 3 << 27) - multiply(half, cube), 3)
    mantissa = multiply(estimate, _number(math.sqrt(0.5), 0, 32)) << fn.maximum(-shift, 0)
    return fn.where(x <= 1, 2**31 - 1, mantissa), fn.where(x <= 1, 0, -fn.maximum(shift, 0))


def scaled(x: Tensor, mantissa: Operand, exponent: Tensor) -> Tensor:
    """`Multiplier.times`, for a multiplier that a run computes."""
    return shift_right(multiply(x << fn.maximum(exponent, 0), mantissa), fn.maximum(-exponent, 0))


def log_from_one(x: Tensor, input_bits: int, output_bits: int) -> Tensor:
    """For x >= 1, with so many integer bits in and out: a power of the square root of 2, and a rational function."""
    root, sum_bits = 2**0.25, output_bits + 1
    zeros, quarter, half_root = leading_zeros(x), 1 << (29 - sum_bits), _number(math.sqrt(0.5), 0, 32)
    headroom = leading_zeros(multiply(x, half_root)) - 1
    r = fn.minimum(shift_left(multiply(shift_left(x, zeros - 1), half_root), 1), shift_left(x, headroom))
    powers = [shift_left(input_bits - count, 31 - sum_bits) for count in (zeros, headroom)]
    power, centre = fn.maximum(saturate(powers[0] + quarter), saturate(powers[1] - quarter)), _number(1 / root, 0, 32)
    p, q = (r + centre + 1) >> 1, 2 * (r - centre)
    square = multiply(q, q)
    numerator = multiply(q, r) + multiply(multiply(q, square), _number(11 / 240 * root, 0, 32))
    series = _number(2 / root - root, 0, 32) + q + multiply(square, _number(root / 20, 0, 32))
    denominator = multiply(p, series) + multiply(q, _number(root / 4, 0, 32))
    fraction = multiply(shift_right(numerator, sum_bits), one_over_one_plus(denominator))
    return shift_left(multiply(power, _number(math.log(2), 0, 32)) + fraction, 1)


def every_code(dtype: DType) -> Array:
    """In the order of their bits, as int64."""
    return np.arange(1 << dtype.bits).astype(dtype.numpy).astype(np.int64)


def tabulate(function: Callable[[Tensor], Tensor], arguments: Array) -> Array:
    with (written := Trace()).active():
        written.graph.outputs = [function(constant(arguments)).value]
    return interpret(written.graph, [])[0]


def look_up(table: Array, x: Tensor) -> Tensor:
    """`table` has an entry for each of `every_code`."""
    return fn.gather(constant(table), fn.bitcast(x, dtypes.unsigned_like(x.dtype)), wrap=False)
