"""Products in the one form that a BLAS library takes: two matrices of one type, of at least 32 bits."""

from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Graph, Node, Value
from nputwin.passes.rewrite import Rewriter


def as_library_products(graph: Graph) -> Graph:
    rewriter = Rewriter(graph)

    def converted(value: Value, dtype: DType, node: Node) -> Value:
        """Cast beneath any broadcast, so that a shared matrix is converted once."""
        if value.dtype is dtype:
            return value
        if value.producer is not None and value.producer.op == "broadcast":
            inner = converted(value.producer.inputs[0], dtype, node)
            return rewriter.add("broadcast", [inner], node, shape=value.shape)[0]
        return rewriter.cast(value, dtype, node)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op == "dot":
            total = rewriter.add("reduce", rewriter.add("multiply", inputs, node), node, combine="add", axes=(0,))
            return rewriter.add("reshape", total, node, shape=())
        if node.op != "matmul":
            return rewriter.keep(node, inputs)
        dtype, (a, b) = node.output.dtype, inputs
        wide = dtype if dtype.bits >= 32 else dtypes.int32
        (a,) = rewriter.add("reshape", [converted(a, wide, node)], node, shape=(*node.output.shape[:-1], b.shape[-2]))
        return [converted(rewriter.add("matmul", [a, converted(b, wide, node)], node)[0], dtype, node)]

    return rewriter.run(rule)
