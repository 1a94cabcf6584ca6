"""Faster forms of maxima and minima, which are exact in any order."""

import math
from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import estimate
from nputwin.ops import functions as fn
from nputwin.ops.tensor import Tensor, cast, emit
from nputwin.passes.rewrite import Rewriter

_WORTH_SHARING, _LEAST_ROW = 1 << 14, 64
_BITS = {dtypes.float16: dtypes.int16, dtypes.bfloat16: dtypes.int16, dtypes.float32: dtypes.int32}


def _is_greatest_magnitude(node: Node) -> bool:
    maker = node.inputs[0].producer if node.op == "reduce" and node.attributes["combine"] == "maximum" else None
    return maker is not None and maker.op == "absolute" and node.output.dtype is dtypes.float32


def compare_magnitudes_as_integers(graph: Graph) -> Graph:
    """Their bits are in the same order, with NaN last. That saves watching for NaN, and widening 16-bit floats."""
    if not any(map(_is_greatest_magnitude, graph.nodes)):
        return graph
    rewriter = Rewriter(graph)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if not _is_greatest_magnitude(node):
            return rewriter.keep(node, inputs)
        return rewriter.traced(node, lambda: _greatest_magnitude(inputs[0], node))

    return rewriter.run(rule)


def _greatest_magnitude(magnitudes: Value, reduction: Node) -> Tensor:
    assert magnitudes.producer is not None
    (x,) = magnitudes.producer.inputs
    if x.producer is not None and x.producer.op == "cast" and x.producer.inputs[0].dtype in _BITS:
        (x,) = x.producer.inputs
    integer = _BITS[x.dtype]
    top = emit("reduce", fn.bitcast(Tensor(x), integer) & integer.limits[1], **reduction.attributes)
    return fn.where(top < 0, -math.inf, cast(fn.bitcast(top, x.dtype), dtypes.float32))  # negative with no elements


def _is_of_a_whole_tensor(node: Node) -> bool:
    if node.op != "reduce" or node.attributes["combine"] not in ("maximum", "minimum"):
        return False
    size, length = estimate(node.inputs[0].type.size), estimate(node.inputs[0].shape[-1]) if node.inputs[0].shape else 1
    return estimate(node.output.type.size) == 1 and size >= _WORTH_SHARING and _LEAST_ROW <= length < size


def share_whole_extremes(graph: Graph) -> Graph:
    """Take each row's first. Otherwise one thread would do it all, along with the work that is fused around it."""
    if not any(map(_is_of_a_whole_tensor, graph.nodes)):
        return graph
    rewriter = Rewriter(graph)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if _is_of_a_whole_tensor(node):
            last = (len(node.output.shape) - 1,)
            inputs = list(rewriter.add("reduce", inputs, node, combine=node.attributes["combine"], axes=last))
        return rewriter.keep(node, inputs)

    return rewriter.run(rule)
