"""Finding the greatest magnitude among floats by their bits, which are in the same order, with NaN last."""

from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.graph.core import Graph, Node, Value
from nputwin.passes.rewrite import Rewriter

_BITS = {dtypes.float16: dtypes.int16, dtypes.bfloat16: dtypes.int16, dtypes.float32: dtypes.int32}


def _is_greatest_magnitude(node: Node) -> bool:
    maker = node.inputs[0].producer if node.op == "reduce" and node.attributes["combine"] == "maximum" else None
    return maker is not None and maker.op == "absolute" and node.output.dtype is dtypes.float32


def compare_magnitudes_as_integers(graph: Graph) -> Graph:
    """Every dynamic quantiser starts so. It saves watching for NaN, and widening 16-bit floats."""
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
