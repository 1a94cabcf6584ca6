"""Multiplying dequantised operands as the integers that they were.

The sum is then exact and scaled once, where the model rounds every term to float32. A strict run leaves this out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import is_literal
from nputwin.graph.types import TensorType
from nputwin.ops.core import CORE, evaluate
from nputwin.passes.rewrite import Rewriter, beneath_views

_LONGEST_SUM = (2**31 - 1) // 383**2
"""No 8-bit value is further than 383 from an 8-bit zero point, so a sum of this many products fits int32."""


class _Dequantised(NamedTuple):
    integers: Value
    scale: Value
    moves: list[Node]
    """The views and paddings with zeros that followed, in order."""


def multiply_as_integers(graph: Graph) -> Graph:
    if not any(node.op == "matmul" and _dequantised(node.inputs[0]) for node in graph.nodes):
        return graph
    rewriter = Rewriter(graph)

    def moved(operand: _Dequantised) -> Value:
        value = operand.integers
        for move in operand.moves:
            zero = rewriter.add("literal", [], move, number=0, dtype=dtypes.int16) if move.op == "pad" else ()
            (value,) = rewriter.add(move.op, [value, *zero], move, **move.attributes)
        return value

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op == "matmul" and isinstance(depth := inputs[0].shape[-1], int) and 0 < depth <= _LONGEST_SUM:
            a, b = map(_dequantised, inputs)
            if a and b and (row_scale := _one_scale(a)) and (column_scale := _column_scales(b)):
                factors = [rewriter.cast(moved(a), dtypes.int32, node), moved(b)]
                result = rewriter.cast(rewriter.add("matmul", factors, node)[0], dtypes.float32, node)
                (row_scale,) = rewriter.add("reshape", [row_scale], node, shape=())
                parts = rewriter.add("broadcast", [row_scale], node, shape=column_scale.shape)
                scale = rewriter.add("multiply", [*parts, column_scale], node)
                return rewriter.add(
                    "multiply", [result, *rewriter.add("broadcast", scale, node, shape=result.shape)], node
                )
        return rewriter.keep(node, inputs)

    return rewriter.run(rule)


def _dequantised(value: Value) -> _Dequantised | None:
    moves: list[Node] = []
    while (node := value.producer) is not None and (CORE[node.op].kind == "view" or _pads_with_zeros(node)):
        moves.insert(0, node)
        value = node.inputs[0]
    if node is None or node.op != "multiply" or value.dtype is not dtypes.float32:
        return None
    cast = node.inputs[0].producer
    if cast is None or cast.op != "cast" or not _is_small(cast.inputs[0]):
        return None
    return _Dequantised(cast.inputs[0], node.inputs[1], moves)


def _pads_with_zeros(node: Node) -> bool:
    filler = node.inputs[1].producer if node.op == "pad" else None
    return filler is not None and filler.op == "literal" and filler.attributes["number"] == 0


def _is_small(value: Value) -> bool:
    """Whether it is an integer of at most 8 bits, or the difference of two, as int16."""
    node = value.producer
    parts = node.inputs if node is not None and node.op == "subtract" else (value,)
    makers = [beneath_views(part).producer for part in parts]
    sources = [maker.inputs[0].dtype if maker is not None and maker.op == "cast" else dtypes.int16 for maker in makers]
    return value.dtype is dtypes.int16 and all(dtype.is_integer and dtype.bits <= 8 for dtype in sources)


def _one_scale(operand: _Dequantised) -> Value | None:
    scale = beneath_views(operand.scale)
    return scale if is_literal(scale.type.size, 1) else None


def _column_scales(operand: _Dequantised) -> Value | None:
    """The scales of a right operand, if they do not change along the sum."""
    if scale := _one_scale(operand):
        return Value(TensorType(scale.dtype, ()), data=scale.data.reshape(())) if scale.data is not None else None
    moves = operand.moves[:-1] if operand.moves and operand.moves[-1].op == "broadcast" else operand.moves
    value = operand.scale
    while value.producer is not None and CORE[value.producer.op].kind == "view":
        moves, value = [value.producer, *moves], value.producer.inputs[0]
    numbers = (dim for move in moves for dim in (*move.output.shape, *move.attributes.get("starts", ())))
    if value.data is None or any(move.op == "pad" for move in moves) or not all(isinstance(x, int) for x in numbers):
        return None
    scales: Array = value.data
    for move in moves:
        (scales,) = evaluate(move, [scales])
    first_row = np.array(scales[..., :1, :])
    return Value(TensorType.of(first_row), data=first_row) if (scales == first_row).all() else None
