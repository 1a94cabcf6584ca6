"""Multiplying dequantised operands as the integers that they were.

The sum is then exact and scaled once, where the model rounds every term to float32. A strict run leaves this out.
"""

from typing import NamedTuple

from nputwin.formats import dtypes
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import is_literal, product
from nputwin.lang.tensor import Tensor, as_tensor, cast, constant
from nputwin.ops.core import CORE, beneath_views, evaluate
from nputwin.passes.bounds import largest_magnitude
from nputwin.passes.driver import like, rule
from nputwin.passes.folding import as_constant
from nputwin.passes.patterns import Any, Captures, Op

_DEQUANTISE = Op("multiply", Op("cast", Any("integers", dtypes.int16)), Any("scale"), dtype=dtypes.float32)


class _Dequantised(NamedTuple):
    integers: Tensor
    scale: Tensor
    moves: list[Node]
    """The views and paddings with zeros that followed, in order."""

    def moved(self) -> Tensor:
        x = self.integers
        for move in self.moves:
            x = like(move, x, *[as_tensor(0, dtypes.int16)] * (move.op == "pad"))
        return x


@rule(Op(["matmul", "convolution"], Any("a"), Any("b"), dtype=dtypes.float32))
def qdq_to_integers(node: Node, a: Tensor, b: Tensor) -> Tensor | None:
    is_matmul = node.op == "matmul"
    depth = b.shape[-2] if is_matmul else product(b.shape[:-1])
    if not (isinstance(depth, int) and depth > 0):
        return None
    if (left := _dequantised(a.value)) is None or (right := _dequantised(b.value)) is None:
        return None
    if depth * largest_magnitude(left.integers.value) * largest_magnitude(right.integers.value) >= 2**31:
        return None
    row_scale, column_scales = _one_scale(left), _column_scales(right, 2 if is_matmul else b.rank)
    if row_scale is None or column_scales is None or (not is_matmul and b.shape[-2] == 1 < node.attributes["groups"]):
        return None
    sums = like(node, cast(left.moved(), dtypes.int32) if is_matmul else left.moved(), right.moved())
    return cast(sums, dtypes.float32) * (row_scale * column_scales)


def _dequantised(value: Value) -> _Dequantised | None:
    moves: list[Node] = []
    while (node := value.producer) is not None and (CORE[node.op].kind == "view" or pads_with_zeros(node)):
        moves.insert(0, node)
        value = node.inputs[0]
    if not _DEQUANTISE.match(value, found := Captures()):
        return None
    return _Dequantised(found["integers"], found["scale"], moves)


def pads_with_zeros(node: Node) -> bool:
    return node.op == "pad" and Op("literal", number=0).match(node.inputs[1], {})


def _one_scale(operand: _Dequantised) -> Tensor | None:
    scale = Tensor(beneath_views(operand.scale.value))
    return scale.reshape() if is_literal(scale.size, 1) else None


def _column_scales(operand: _Dequantised, rank: int) -> Tensor | None:
    """The scales of a right operand, if they do not change along the sum, which is over the axes `-rank` to -2."""
    if (scale := _one_scale(operand)) is not None:
        return scale
    moves = operand.moves[:-1] if operand.moves and operand.moves[-1].op == "broadcast" else operand.moves
    numbers = (dim for move in moves for dim in (*move.output.shape, *move.attributes.get("starts", ())))
    found = as_constant(operand.scale.value)
    if found is None or any(move.op == "pad" for move in moves) or not all(isinstance(x, int) for x in numbers):
        return None
    scales = found.elements
    for move in moves:
        (scales,) = evaluate(move, [scales])
    first_row = scales
    for axis in range(-rank, -1):
        first_row = first_row.take([0], axis)
    return constant(first_row) if (scales == first_row).all() else None
