"""Exact simplification: no result changes by a bit, so it also serves strict runs."""

from collections.abc import Sequence

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Graph, Node, Value, exact_key
from nputwin.graph.dims import Shape, is_literal
from nputwin.lang.tensor import Tensor, constant, emit
from nputwin.ops.core import CORE
from nputwin.passes.driver import like, rule
from nputwin.passes.folding import fold_constants
from nputwin.passes.patterns import Any, Op

_PLAIN = [name for name, op in CORE.items() if name != "call" and op.kind != "composite"]


@rule(Op(_PLAIN, where=lambda node: 0 in node.output.shape))
def empty_result(node: Node) -> Tensor | None:
    result = node.output.type
    if node.op == "broadcast" and node.inputs[0].is_constant and not node.inputs[0].shape:
        return None
    return emit("broadcast", constant(np.zeros((), result.dtype.numpy), result.dtype), shape=result.shape)


@rule(Op("transpose", Op("transpose", Any("x"), order=Any("first"))))
def join_transposes(x: Tensor, first: Sequence[int], order: Sequence[int]) -> Tensor:
    return x.transpose(*(first[axis] for axis in order))


@rule(Op("reshape", Op("reshape", Any("x"))))
def join_reshapes(x: Tensor, shape: Shape) -> Tensor:
    return emit("reshape", x, shape=shape)


@rule(Op("cast", Op("cast", Any("x"), dtype=(dtypes.float32, dtypes.float64))))
def skip_lossless_cast(node: Node, x: Tensor, target: DType, saturate: bool) -> Tensor | None:
    if x.dtype.format is None:
        return None
    return x if x.dtype is target and not saturate else like(node, x, source=x.dtype)


@rule(Op(["reshape", "broadcast"], Any("x")))
def keep_same_shape(x: Tensor, shape: Shape) -> Tensor | None:
    return x if x.shape == shape else None


@rule(Op(["transpose", "reshape", "slice"], Op("broadcast", Any("x"))))
def repeat_one_number(node: Node, x: Tensor) -> Tensor | None:
    return emit("broadcast", x.reshape(), shape=node.output.shape) if is_literal(x.size, 1) else None


@rule(Op("reduce", Any("x")))
def reduce_one_element(x: Tensor, axes: Sequence[int]) -> Tensor | None:
    return x if all(is_literal(x.shape[axis], 1) for axis in axes) else None


@rule(Op("concat"))
def drop_empty_parts(node: Node, axis: int) -> Tensor | None:
    parts = [Tensor(x) for x in node.inputs if not is_literal(x.shape[axis], 0)]
    return parts[0] if len(parts) == 1 else like(node, *parts) if len(parts) < len(node.inputs) else None


SIMPLIFY = (
    empty_result,
    join_transposes,
    join_reshapes,
    skip_lossless_cast,
    keep_same_shape,
    repeat_one_number,
    reduce_one_element,
    drop_empty_parts,
    fold_constants,
)


def merge_duplicates(graph: Graph) -> None:
    """Keep the first of nodes that do the same to the same operands."""
    first: dict[object, Node] = {}
    same: dict[Value, Value] = {}
    for node in graph.nodes:
        if not same.keys().isdisjoint(node.inputs):
            node.inputs = tuple([same.get(x, x) for x in node.inputs])
        if node.body is not None:
            merge_duplicates(node.body)
        key = (
            node if node.op == "call" else (node.op, node.inputs, exact_key(node.attributes) if node.attributes else ())
        )
        if (earlier := first.setdefault(key, node)) is not node:
            same.update(zip(node.outputs, earlier.outputs, strict=True))
    graph.nodes, graph.outputs = list(first.values()), [same.get(x, x) for x in graph.outputs]
