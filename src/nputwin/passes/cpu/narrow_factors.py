"""Showing the code generator how small integers are, since wide vector arithmetic takes several instructions."""

import numpy as np

from nputwin.formats import dtypes
from nputwin.lang.tensor import Tensor, cast, constant
from nputwin.passes.driver import rule
from nputwin.passes.patterns import Any, Op


@rule(Op("multiply", Any("x"), Op("broadcast", Any("factor")), dtype=dtypes.int64))
def int32_factors(x: Tensor, factor: Tensor) -> Tensor | None:
    """A requantiser then takes one widening multiplication."""
    data = factor.value.data
    if data is None or data.ndim > 1 or not np.array_equal(small := data.astype(np.int32), data):
        return None
    return x * cast(constant(small), dtypes.int64)
