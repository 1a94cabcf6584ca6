"""The graph of the float64 engine: floats are widened, and quantisers are kept."""

from collections.abc import Sequence

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.core import Graph, Node, Value
from nputwin.passes.rewrite import Rewriter


def _wide(dtype: DType) -> DType:
    return dtypes.float64 if dtype in dtypes.FLOATS else dtype


def widen_to_float64(graph: Graph) -> Graph:
    """Compute every float16, bfloat16 and float32 value in float64. Inputs may be of either width."""
    rewriter = Rewriter(graph, lambda x: x if x.data is not None else Value(x.type._replace(dtype=_wide(x.dtype))))

    convert = rewriter.cast

    def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
        attributes = node.attributes
        if node.op == "cast":
            target = attributes["target"] if attributes["quantises"] else _wide(attributes["target"])
            outputs: Sequence[Value] = [convert(inputs[0], target, node, **attributes)]
        elif node.op == "literal":
            outputs = rewriter.add("literal", [], node, number=attributes["number"], dtype=_wide(attributes["dtype"]))
        elif node.op in ("bitcast", "call"):  # these depend on the declared type
            inputs = [convert(new, old.dtype, node) for new, old in zip(inputs, node.inputs, strict=True)]
            outputs = rewriter.add(node.op, inputs, node, **attributes)
        else:
            # A table or a matrix of weights stays narrow: only what is read from it is widened.
            kept = {"gather": 0, "matmul": 1}.get(node.op)
            inputs = [x if position == kept else convert(x, _wide(x.dtype), node) for position, x in enumerate(inputs)]
            outputs = rewriter.add(node.op, inputs, node, **attributes)
        return [convert(value, _wide(value.dtype), node) for value in outputs]

    return rewriter.run(rule)
