"""Write extents that were found to be equal in one way throughout a graph."""

from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import Assumptions, Expression, map_dims
from nputwin.graph.types import TensorType
from nputwin.passes.rewrite import Rewriter


def resolve_extents(graph: Graph, assumptions: Assumptions) -> Graph:
    def leaf(value: Value) -> Value:
        if value.is_constant:
            return value
        return Value(TensorType(value.dtype, map_dims(value.shape, assumptions.simplify)))

    def rule(node: Node, inputs: list[Value]) -> tuple[Value, ...]:
        if not any(isinstance(item, tuple | Expression) for item in node.attributes.values()):
            return rewriter.keep(node, inputs)
        attributes = {name: map_dims(item, assumptions.simplify) for name, item in node.attributes.items()}
        return rewriter.add(node.op, inputs, node, **attributes)

    rewriter = Rewriter(graph, leaf)
    return rewriter.run(rule) if assumptions.replacements else graph
