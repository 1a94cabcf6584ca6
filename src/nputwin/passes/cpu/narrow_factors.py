"""Showing the code generator how small integers are, since wide vector arithmetic takes several instructions."""

import numpy as np

from nputwin.formats import dtypes
from nputwin.lang.tensor import Tensor, cast, constant, emit
from nputwin.ops.core import is_stored
from nputwin.passes.bounds import value_range
from nputwin.passes.driver import rule
from nputwin.passes.patterns import Any, Either, Op


@rule(Op("multiply", Any("x"), Op("broadcast", Any("factor")), dtype=dtypes.int64))
def int32_factors(x: Tensor, factor: Tensor) -> Tensor | None:
    """A requantiser then takes one widening multiplication."""
    data = factor.value.data
    if data is None or data.ndim > 1 or not np.array_equal(small := data.astype(np.int32), data):
        return None
    return x * cast(constant(small), dtypes.int64)


def _number(number: int) -> Either:
    return Either(Op("broadcast", Op("literal", number=number)), Op("literal", number=number))


_FACTOR = Either(Op("broadcast", Any("factor")), Any("factor"))
_PRODUCT = Op("multiply", Op("cast", Any("x", dtypes.int32)), _FACTOR, dtype=dtypes.int64)


@rule(
    Op(
        "cast",
        Op("shift_right", Op("add", _PRODUCT, _number(1 << 30)), _number(31)),
        dtype=dtypes.int32,
        saturate=False,
    )
)
def fixed_point_product(x: Tensor, factor: Tensor) -> Tensor | None:
    least, greatest = value_range(factor.value)
    if least < -(2**31) or greatest >= 2**31:
        return None
    return emit("multiply_high", x, cast(factor, dtypes.int32).broadcast_to(x.shape))


@rule(Op("add", Op("subtract", Any("x"), Op("broadcast", Any("a"))), Op("broadcast", Any("b")), dtype=dtypes.int32))
def join_offsets(x: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    """Such as a zero point's share of a sum, and the bias. Integers wrap, so the order is free."""
    return x + (b - a) if is_stored(a.value) and is_stored(b.value) else None


@rule(Op("multiply", Any("x"), Any("y"), dtype=dtypes.int32))
def short_product(x: Tensor, y: Tensor) -> Tensor | None:
    """Such as a tap of a depthwise convolution."""
    ends = (*value_range(x.value), *value_range(y.value))
    return emit("multiply_short", x, y) if min(ends) >= -(2**15) and max(ends) < 2**15 else None
