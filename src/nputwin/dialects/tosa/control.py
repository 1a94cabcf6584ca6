"""COND_IF and WHILE_LOOP."""

from collections.abc import Sequence
from typing import Any

from nputwin.dialects.operator import Subgraph
from nputwin.dialects.tosa.rules import TosaNode, dialect
from nputwin.formats.dtypes import Array
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType
from nputwin.lang import static
from nputwin.lang.tensor import Tensor


def _declared_types(*inputs: PartialType, node: SourceNode, **blocks: Any) -> Sequence[PartialType]:
    """A block's types are declared, so it is checked whole even if no run enters it."""
    assert isinstance(node, TosaNode)
    for block in blocks.values():
        block.check_as_declared()
    return [PartialType(node.mode.held_as(x), x.extents) for x in node.output_types]


@dialect.operator("COND_IF", outputs=None, infer=_declared_types)
def cond_if(
    condition: Tensor, *input_list: Tensor, then_graph: Subgraph, else_graph: Subgraph, node: SourceNode
) -> Subgraph:
    return then_graph if static.scalar_of(condition) else else_graph


@dialect.operator("WHILE_LOOP", outputs=None, eager=True, infer=_declared_types)
def while_loop(*input_list: Array, cond_graph: Subgraph, body_graph: Subgraph, node: SourceNode) -> tuple[Array, ...]:
    while cond_graph(*input_list)[0].item():
        input_list = tuple(body_graph(*input_list))
    return input_list
