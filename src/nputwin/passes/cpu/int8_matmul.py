"""Multiplying 8-bit inputs as bytes, four to an instruction's lane, where the weights are small enough for that."""

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Node
from nputwin.graph.dims import is_literal
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, cast, constant
from nputwin.passes.bounds import largest_magnitude
from nputwin.passes.driver import like, rule
from nputwin.passes.patterns import Any, Either, Op

_WIDENED = Op("cast", Any("x", (dtypes.int8, dtypes.uint8)), dtype=dtypes.int16)
_CENTRED = Either(Op("subtract", _WIDENED, Either(Op("broadcast", Any("zero")), Any("zero"))), _WIDENED)
_WEIGHTS = Either(Op("broadcast", Any("weights")), Any("weights"))


@rule(Op("matmul", _CENTRED, _WEIGHTS, dtype=dtypes.int32, summed=[None, 1]))
def int8_matmul(
    node: Node, x: Tensor, zero: Tensor | None, weights: Tensor, byte_input: DType, largest_byte_weight: int
) -> Tensor | None:
    """`(x - zero) @ w` becomes `x @ w - zero * sum(w)`, with x as the processor's bytes. Sums wrap exactly."""
    b, data = Tensor(node.inputs[1]), weights.value.data
    if not largest_byte_weight or data is None or data.shape != b.shape[-2:] or len(data) % 4:
        return None
    if data.min(initial=0) < -largest_byte_weight or data.max(initial=0) > min(largest_byte_weight, 127):
        return None
    if zero is not None and not (is_literal(zero.size, 1) and largest_magnitude(zero.value) <= 255):
        return None  # the difference may have wrapped in 16 bits
    offsets = [] if zero is None else [cast(zero.reshape(), dtypes.int32)]
    if x.dtype is not byte_input:  # flipping the top bit moves every code by 128
        x = fn.bitcast(fn.bitcast(x, dtypes.uint8) ^ 128, byte_input)
        offsets.append(fn.full((), 128 if byte_input is dtypes.uint8 else -128, dtypes.int32))
    result, sums = like(node, x, b), constant(data.sum(0, np.int32))
    for offset in offsets:
        result = result - sums * offset
    return result
