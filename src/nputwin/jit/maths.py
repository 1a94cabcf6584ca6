"""Elementary functions as vector code. They use only exactly rounded operations, so every processor agrees.

The float32 polynomials are minimax fits. `ULP_BOUNDS` gives each function's tested error.
"""

import math
from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.vector import Like, Vector, at_least, at_most, call, fma, if_every_lane, select

ULP_BOUNDS = {"exp": 1.1, "log": 1.0, "tanh": 1.5, "erf": 1.5, "sin": 0.6, "cos": 0.6, "power": 0.6}
"""The greatest error of each function on float32."""

IN_FLOAT64 = ("exp", "log")
"""The functions that also take float64."""

_EXP_REST = (0.49999994, 0.16666521, 0.041668277, 0.008368687, 0.0013819826)
"""(exp(r) - 1 - r) / r², for |r| up to log(2) / 2."""
_ERF_NEAR_ZERO = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05)
"""erf(x) / x - 1 in x², for |x| up to 1."""
_LOG_ERFC = (-1.8496056, -2.6389627, -0.8431736, -0.04125197, 0.009426983, -0.0014565231, 8.235605e-05)
"""log(erfc(x)) in x - 1, for x from 1 to 4."""
_TANH_NEAR_ZERO = (-0.33333284, 0.13331485, -0.05374299, 0.02064901, -0.005715355)
"""(tanh(x) / x - 1) / x² in x², for |x| up to 0.625."""
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163AB
"""2 / π times 2 ** 224."""
_LOG2_HIGH = {32: 0.693145751953125, 64: 0.6931471803691238}
_LOG2_LOW = {32: 1.4286068203094173e-06, 64: 1.9082149292705877e-10}
"""log(2) in two parts; the first has so few bits that its product with an exponent is exact."""


def float_layout(dtype: DType) -> tuple[DType, int, int]:
    """For float32 or float64: the integer type of its bits, its mantissa bits and its bias."""
    return (dtypes.int32, 23, 127) if dtype.bits == 32 else (dtypes.int64, 52, 1023)


def power_of_two(exponent: Vector, dtype: DType) -> Vector:
    """For an exponent in the normal range."""
    _, mantissa_bits, bias = float_layout(dtype)
    return ((exponent + bias) << mantissa_bits).bitcast(dtype)


def rint(x: Vector) -> Vector:
    return call("rint", x)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.filled(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """m and the integer n with exp(x) = m * 2 ** n."""
    integer, mantissa_bits, _ = float_layout(x.dtype)
    shifter = x.filled(1.5 * 2**mantissa_bits)  # adding it leaves the nearest integer in the low bits
    shifted = fma(x, 1 / math.log(2), shifter)
    n = shifted - shifter
    r = fma(n, -_LOG2_LOW[x.dtype.bits], fma(n, -_LOG2_HIGH[x.dtype.bits], x))
    rest = _EXP_REST if x.dtype.bits == 32 else [1 / math.factorial(k) for k in range(2, 14)]
    return _polynomial(r, (1, 1, *rest)), shifted.bitcast(integer) - shifter.bitcast(integer)


def _exp_of_moderate(x: Vector) -> Vector:
    """For results that are normal numbers."""
    integer, mantissa_bits, _ = float_layout(x.dtype)
    m, n = _exp_parts(x)
    return (m.bitcast(integer) + (n << mantissa_bits)).bitcast(x.dtype)


def exp(x: Vector) -> Vector:
    if x.lanes == 1 or x.dtype.bits == 64:
        return _exp_of_any(x)
    # All three give the same bits. Masked scores come in long runs.
    return if_every_lane(
        abs(x) < 87,
        lambda: _exp_of_moderate(x),
        lambda: if_every_lane(x < -104, lambda: x.filled(0), lambda: _exp_of_any(x)),
    )


def _exp_of_any(x: Vector) -> Vector:
    least, greatest = (-104, 89) if x.dtype.bits == 32 else (-746, 710)
    # Masked scores are common and underflow is slow on some processors, so they take a detour through 0.
    vanishes = x < least
    m, n = _exp_parts(select(vanishes, 0, at_most(x, greatest)))
    half = n >> 1  # two factors reach the subnormals and infinity with one rounding
    return select(vanishes, 0, m * power_of_two(half, x.dtype) * power_of_two(n - half, x.dtype))


def log(x: Vector) -> Vector:
    integer, mantissa_bits, bias = float_layout(x.dtype)
    is_subnormal = x < 2.0 ** (1 - bias)
    bits = select(is_subnormal, x * 2.0**mantissa_bits, x).bitcast(integer)
    exponent = (bits - x.filled(math.sqrt(0.5)).bitcast(integer)) >> mantissa_bits
    f = (bits - (exponent << mantissa_bits)).bitcast(x.dtype) - 1
    n = select(is_subnormal, exponent - mantissa_bits, exponent).to(dtypes.int32).to(x.dtype)
    # log(1 + f) = 2 atanh(s), arranged so that the rounding of s touches only small terms.
    s, half_square = f / (2 + f), 0.5 * f * f
    series = _polynomial(s * s, [2 / (2 * k + 3) for k in range(5 if x.dtype.bits == 32 else 11)]) * (s * s)
    small = fma(s, half_square + series, n * _LOG2_LOW[x.dtype.bits]) - half_square
    result = fma(n, _LOG2_HIGH[x.dtype.bits], f + small)
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), result, special)


def tanh(x: Vector) -> Vector:
    size = abs(x)
    square = size * size
    near = fma(_polynomial(square, _TANH_NEAR_ZERO) * square, size, size)
    far = 1 - 2 / (_exp_of_moderate(at_most(size, 10) * 2) + 1)
    return call("copysign", select(size >= 0.625, far, near), x)


def erf(x: Vector) -> Vector:
    size = abs(x)
    near = fma(_polynomial(size * size, _ERF_NEAR_ZERO), size, size)
    far = 1 - _exp_of_moderate(_polynomial(at_most(size, 4) - 1, _LOG_ERFC))
    return call("copysign", select(size >= 1, far, near), x)


def _sine(x: Vector, quarter_turns: int) -> Vector:
    """sin(x + quarter_turns * π / 2) for any float32.

    x times 28 bits of 2 / π is exact in float64, so whole turns can be taken out piece by piece.
    """
    wide = x.to(dtypes.float64)
    quarters, fraction = wide.filled(quarter_turns), wide.filled(0)
    for shift in range(196, 0, -28):
        part = wide * math.ldexp((_TWO_OVER_PI >> shift) % 2**28, shift - 224)
        fraction = fraction + fma(rint(part * 0.25), -4, part)
        whole = rint(fraction)
        quarters, fraction = quarters + whole, fraction - whole
    angle = fraction * (math.pi / 2)
    sine = angle * _polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k + 1) for k in range(6)])
    cosine = _polynomial(angle * angle, [(-1) ** k / math.factorial(2 * k) for k in range(6)])
    quadrant = select(quarters.equals(quarters), quarters, 0).to(dtypes.int32)
    size = select((quadrant & 1).equals(0), sine, cosine).to(x.dtype)
    return select((quadrant & 2).equals(0), size, -size)


def sin(x: Vector) -> Vector:
    return select(x.equals(0), x, _sine(x, 0))


def cos(x: Vector) -> Vector:
    return _sine(x, 1)


def power(x: Vector, y: Vector) -> Vector:
    """C's `powf`, by way of float64."""
    size = exp(y.to(dtypes.float64) * log(abs(x).to(dtypes.float64))).to(x.dtype)
    size = select(y.equals(0) | (abs(x).equals(1) & y.equals(y)) | x.equals(1), 1, size)
    is_whole = rint(y).equals(y)
    signed = select(is_whole & rint(y * 0.5).differs(y * 0.5), call("copysign", size, x), size)
    return select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


def maximum(x: Vector, y: Like) -> Vector:
    """NaN wins, and +0 is greater than -0."""
    return _extreme("maximum", x, y) if x.dtype.is_float else at_least(x, y)


def minimum(x: Vector, y: Like) -> Vector:
    return _extreme("minimum", x, y) if x.dtype.is_float else at_most(x, y)


def _extreme(name: str, x: Vector, y: Like) -> Vector:
    """Against one number, as in a clip, what that number means for NaN and for zeros is worked out only once."""
    if x.lanes == 1 or not isinstance(y, Vector) or y.lanes > 1:
        return call(name, x, y)
    integer = float_layout(x.dtype)[0]
    sign, bits = integer.limits[0], y.bitcast(integer)
    nan = select(y.differs(y), bits.filled(-1), 0)
    if name == "minimum":
        return (at_most(x, y).bitcast(integer) | (nan | (bits & sign))).bitcast(x.dtype)
    return ((at_least(x, y).bitcast(integer) & (bits | ~sign)) | nan).bitcast(x.dtype)
