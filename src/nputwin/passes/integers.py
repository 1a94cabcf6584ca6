"""Showing the code generator how small integers are, since wide vector arithmetic takes several instructions."""

from collections.abc import Sequence

import numpy as np

from nputwin.formats import dtypes
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.types import TensorType
from nputwin.ops.core import CORE
from nputwin.passes.rewrite import Rewriter


def largest_magnitude(value: Value) -> int:
    """A bound on an integer tensor's elements, from the types that they were widened from and what was added."""
    node, own = value.producer, max(map(abs, value.dtype.limits))
    if node is None:
        return own if (data := value.data) is None else max(int(data.max(initial=0)), -int(data.min(initial=0)))
    if node.op == "literal":
        return abs(node.attributes["number"])
    if value.dtype.bits <= 8 or not all(x.dtype.is_integer for x in node.inputs):
        return own
    if node.op in ("cast", "copy", "pad") or CORE[node.op].kind == "view":
        return min(max(map(largest_magnitude, node.inputs)), own) if value.dtype.kind == "int" else own
    is_centred = node.op == "subtract" and node.inputs[0].producer is not None and node.inputs[0].producer.op == "cast"
    return min(sum(map(largest_magnitude, node.inputs)), own) if is_centred and value.dtype.kind == "int" else own


def narrow_constants(graph: Graph) -> Graph:
    """Read an int64 factor that fits int32 as that, so that a requantiser takes one widening multiplication."""
    rewriter = Rewriter(graph)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op == "multiply" and node.output.dtype is dtypes.int64:
            view = inputs[1].producer
            data = view.inputs[0].data if view is not None and view.op == "broadcast" else None
            if data is not None and data.ndim <= 1 and np.array_equal(small := data.astype(np.int32), data):
                wide = rewriter.cast(Value(TensorType.of(small), data=small), dtypes.int64, node)
                inputs = [inputs[0], *rewriter.add("broadcast", [wide], node, shape=node.output.shape)]
        return rewriter.keep(node, inputs)

    return rewriter.run(rule)
