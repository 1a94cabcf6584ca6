"""Branches, loops and variables."""

from nputwin.dialects.onnx.control import branch_types, iterated_types
from nputwin.dialects.operator import Subgraph
from nputwin.dialects.tflite.operators import dialect
from nputwin.formats.dtypes import Array
from nputwin.graph.types import PartialType
from nputwin.lang import static
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor


@dialect.operator("READ_VARIABLE")
def read_variable(value: Tensor) -> Tensor:
    """The reader has put the variable's latest value in its handle's place."""
    return value


def _if_types(
    condition: PartialType, *inputs: PartialType, then_subgraph: Subgraph, else_subgraph: Subgraph
) -> list[PartialType]:
    return branch_types(then_subgraph(*inputs), else_subgraph(*inputs))


@dialect.operator("IF", outputs=None, infer=_if_types)
def if_(condition: Tensor, *inputs: Tensor, then_subgraph: Subgraph, else_subgraph: Subgraph) -> Subgraph:
    return then_subgraph if static.scalar_of(condition) else else_subgraph


def _composite_types(*inputs: PartialType, decomposition_subgraph: Subgraph) -> list[PartialType]:
    return decomposition_subgraph(*inputs)


@dialect.operator("STABLEHLO_COMPOSITE", outputs=None, infer=_composite_types)
def composite(*inputs: Tensor, decomposition_subgraph: Subgraph) -> Subgraph:
    return decomposition_subgraph


def _while_types(*inputs: PartialType, cond_subgraph: Subgraph, body_subgraph: Subgraph) -> list[PartialType]:
    states, others = iterated_types(body_subgraph, [], inputs)
    require(
        not others and len(cond_subgraph(*states)) == 1,
        "the body must give its inputs again, and the condition one value",
    )
    return states


@dialect.operator("WHILE", outputs=None, eager=True, infer=_while_types)
def while_(*states: Array, cond_subgraph: Subgraph, body_subgraph: Subgraph) -> tuple[Array, ...]:
    while cond_subgraph(*states)[0].any():
        states = tuple(body_subgraph(*states))
    return states
