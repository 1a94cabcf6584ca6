"""Faster forms of maxima and minima, which are exact in any order."""

import math

from nputwin.formats import dtypes
from nputwin.graph.bindings import estimate
from nputwin.graph.core import Node
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, cast
from nputwin.passes.driver import like, rule
from nputwin.passes.patterns import Any, Either, Op

_WORTH_SHARING, _LEAST_ROW = 1 << 14, 64
_BITS = {dtypes.float16: dtypes.int16, dtypes.bfloat16: dtypes.int16, dtypes.float32: dtypes.int32}
_MAYBE_WIDENED = Either(Op("cast", Any("x", _BITS)), Any("x"))


@rule(Op("reduce", Op("absolute", _MAYBE_WIDENED), combine="maximum", dtype=dtypes.float32))
def max_abs_as_integers(node: Node, x: Tensor) -> Tensor:
    """Their bits are in the same order, with NaN last. That saves watching for NaN, and widening 16-bit floats."""
    integer = _BITS[x.dtype]
    top = like(node, fn.bitcast(x, integer) & integer.limits[1])
    return fn.where(top < 0, -math.inf, cast(fn.bitcast(top, x.dtype), dtypes.float32))  # negative with no elements


@rule(Op("reduce", Any("x"), combine=["maximum", "minimum"]))
def whole_maximum_by_rows(node: Node, x: Tensor) -> Tensor | None:
    """Otherwise one thread would do it all, along with the work that is fused around it."""
    size, length = estimate(x.size), estimate(x.shape[-1]) if x.rank else 1
    if estimate(node.output.type.size) != 1 or size < _WORTH_SHARING or not _LEAST_ROW <= length < size:
        return None
    return like(node, like(node, x, axes=(x.rank - 1,)))


MAX_REDUCTIONS = (max_abs_as_integers, whole_maximum_by_rows)
