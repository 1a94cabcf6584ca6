"""Multiplying 8-bit inputs as bytes, four to an instruction's lane, where the weights are small enough for that."""

from typing import NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import is_literal
from nputwin.lang import functions as fn
from nputwin.lang.composites import BODIES
from nputwin.lang.tensor import Tensor, cast, constant
from nputwin.library import spatial
from nputwin.ops.core import CORE
from nputwin.passes.bounds import value_range
from nputwin.passes.driver import like, rule
from nputwin.passes.folding import as_constant
from nputwin.passes.patterns import Any, Captures, Either, Op
from nputwin.passes.qdq import pads_with_zeros

_WIDENED = Op("cast", Any("x", (dtypes.int8, dtypes.uint8)), dtype=dtypes.int16)
_CENTRED = Either(Op("subtract", _WIDENED, Either(Op("broadcast", Any("zero")), Any("zero"))), _WIDENED)


class _Bytes(NamedTuple):
    """`x - zero` is the value that was asked about."""

    x: Tensor
    zero: Tensor


def _as_bytes(value: Value, byte_input: DType) -> _Bytes | None:
    """Through views, and through padding with zeros, which becomes padding with the zero point."""
    moves: list[Node] = []
    while (node := value.producer) is not None and (CORE[node.op].kind == "view" or pads_with_zeros(node)):
        moves.insert(0, node)
        value = node.inputs[0]
    if not _CENTRED.match(value, found := Captures()):
        return None
    x, zero = found["x"], found.get("zero")
    if zero is not None:
        (low, high), (least, greatest) = value_range(zero.value), x.dtype.limits
        if not (is_literal(zero.size, 1) and least <= low and high <= greatest):
            return None
    zero = fn.full((), 0, dtypes.int32) if zero is None else cast(zero.reshape(), dtypes.int32)
    if x.dtype is not byte_input:  # flipping the top bit moves every code by 128
        x = fn.bitcast(fn.bitcast(x, dtypes.uint8) ^ 128, byte_input)
        zero = zero + (128 if byte_input is dtypes.uint8 else -128)
    for move in moves:
        x = like(move, x, *[cast(zero, byte_input)] * (move.op == "pad"))
    return _Bytes(x, zero)


def _small_weights(weights: Tensor, largest_byte_weight: int) -> Array | None:
    """With an extent of 1 on each leading axis that is only a broadcast."""
    maker = weights.value.producer
    is_batch = maker is not None and maker.op == "broadcast" and maker.inputs[0].shape[-2:] == weights.shape[-2:]
    found = as_constant(maker.inputs[0] if maker and is_batch else weights.value)
    if not largest_byte_weight or found is None or not 0 < found.elements.size <= found.stored:
        return None
    data = found.elements
    return data if -largest_byte_weight <= data.min() and data.max() <= min(largest_byte_weight, 127) else None


@rule(Op("matmul", Any("a"), Any("b"), dtype=dtypes.int32))
def int8_matmul(node: Node, a: Tensor, b: Tensor, byte_input: DType, largest_byte_weight: int) -> Tensor | None:
    """`(x - zero) @ w` becomes `x @ w - zero * sum(w)`, with x as the processor's bytes. Sums wrap exactly."""
    if a.dtype is not dtypes.int16 or not isinstance(run := a.shape[-1], int) or run % 4:
        return None
    if (data := _small_weights(b, largest_byte_weight)) is None or (left := _as_bytes(a.value, byte_input)) is None:
        return None
    return like(node, left.x, b) - constant(data.sum(-2, np.int32, keepdims=True)) * left.zero


@rule(Op("convolution", Any("x"), Any("weights"), dtype=dtypes.int32))
def int8_convolution(
    node: Node, x: Tensor, weights: Tensor, byte_input: DType, largest_byte_weight: int
) -> Tensor | None:
    """Where bytes multiply at full speed, they beat Winograd's tiles. Channels are padded to whole lanes."""
    depth, groups = int(weights.shape[-2]), node.attributes["groups"]
    if largest_byte_weight < 128 or (depth % 4 and groups > 1) or _small_weights(weights, 128) is None:
        return None
    if _as_bytes(x.value, byte_input) is None:
        return None
    x = spatial.pad(x, [*[(0, 0)] * (x.rank - 1), (0, -depth % 4)])
    if depth % 4:
        padding = [*[(0, 0)] * (x.rank - 2), (0, -depth % 4), (0, 0)]
        weights = constant(np.pad(_small_weights(weights, 128), padding))  # type: ignore[arg-type]
    return BODIES["convolution"](x, weights, **node.attributes)
