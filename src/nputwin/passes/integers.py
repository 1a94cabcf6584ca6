"""Showing the code generator how small a constant is, since 64-bit vector arithmetic takes several instructions."""

from collections.abc import Sequence

import numpy as np

from nputwin.formats import dtypes
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.types import TensorType
from nputwin.passes.rewrite import Rewriter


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
        return rewriter.add(node.op, inputs, node, **node.attributes)

    return rewriter.run(rule)
