"""Writing extents that were found to be equal in one way throughout a graph."""

from nputwin.graph.assumptions import Assumptions
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import map_dims
from nputwin.graph.types import TensorType
from nputwin.lang.tensor import Tensor, emit_all
from nputwin.passes.driver import retype


def resolve_extents(graph: Graph, assumptions: Assumptions) -> Graph:
    def leaf(value: Value) -> Value:
        return (
            value if value.is_constant else Value(TensorType(value.dtype, map_dims(value.shape, assumptions.simplify)))
        )

    def write(node: Node, operands: list[Tensor]) -> list[Tensor]:
        attributes = {name: map_dims(item, assumptions.simplify) for name, item in node.attributes.items()}
        if node.body is not None:
            attributes["body"] = resolve_extents(node.body, assumptions)
        return emit_all(node.op, *operands, **attributes)

    return retype(graph, leaf, write) if assumptions.replacements else graph
