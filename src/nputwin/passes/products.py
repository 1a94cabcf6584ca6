"""Letting a matrix product read its left operand where it lies: through a window, and as 16-bit integers."""

from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import product
from nputwin.passes.rewrite import Rewriter


def read_operands_in_place(graph: Graph) -> Graph:
    """A convolution then needs no buffer of patches. The terms and their order stay as they were."""
    rewriter = Rewriter(graph)

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        if node.op != "matmul":
            return rewriter.keep(node, inputs)
        (a, b), summed = inputs, 1
        while (maker := a.producer) is not None and maker.op in ("cast", "reshape"):
            source, leading = maker.inputs[0], len(node.output.shape) - 1
            if maker.op == "cast" and (source.dtype, a.dtype) == (dtypes.int16, dtypes.int32):
                a = source
            elif maker.op == "reshape" and _joins_only_the_sum(source, a, leading):
                a, summed = source, len(source.shape) - leading
            else:
                break
        return rewriter.add("matmul", [a, b], node, summed=summed, dtype=node.output.dtype)

    return rewriter.run(rule)


def _joins_only_the_sum(source: Value, result: Value, leading: int) -> bool:
    keeps_rows = len(source.shape) > leading and source.shape[:leading] == result.shape[:leading]
    return keeps_rows and product(source.shape[leading:]) == product(result.shape[leading:])
