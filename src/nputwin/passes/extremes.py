"""Faster forms of maxima and minima, which are exact in any order."""

from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import estimate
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
        if not _is_greatest_magnitude(node) or inputs[0].producer is None:
            return rewriter.keep(node, inputs)

        def applied(op: str, value: Value, number: float) -> Value:
            literal = rewriter.add("literal", [], node, number=number, dtype=value.dtype)
            return rewriter.add(op, [value, *rewriter.add("broadcast", literal, node, shape=value.shape)], node)[0]

        (x,) = inputs[0].producer.inputs
        if x.producer is not None and x.producer.op == "cast" and x.producer.inputs[0].dtype in _BITS:
            (x,) = x.producer.inputs
        integer = _BITS[x.dtype]
        bits = applied("and", rewriter.add("bitcast", [x], node, target=integer)[0], integer.limits[1])
        (top,) = rewriter.add("reduce", [bits], node, **node.attributes)
        (size,) = rewriter.add("bitcast", [top], node, target=x.dtype)
        # With no elements, `top` is negative.
        is_empty, size = applied("less", top, 0), rewriter.cast(size, dtypes.float32, node)
        least = rewriter.add("literal", [], node, number=float("-inf"), dtype=size.dtype)
        return rewriter.add("where", [is_empty, *rewriter.add("broadcast", least, node, shape=size.shape), size], node)

    return rewriter.run(rule)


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
