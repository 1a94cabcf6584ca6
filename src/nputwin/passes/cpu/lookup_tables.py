"""Looking up a costly function of one 16-bit float, such as GELU, in a table of all its results."""

from collections.abc import Callable, MutableMapping
from itertools import chain
from typing import NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value, structure_key
from nputwin.graph.dims import is_literal
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import CORE
from nputwin.passes.driver import apply_rules, like, retype, rule
from nputwin.passes.patterns import Op

_HALVES = (dtypes.float16, dtypes.bfloat16)
_COSTLY = ("erf", "tanh", "log", "power", "sin", "cos")
"""A lone `exp` is as fast as a look-up."""
_CODES = 1 << 16
_MOST_NODES = 96


class Function(NamedTuple):
    argument: Value
    nodes: tuple[Node, ...] = ()


def lookup_tables(graph: Graph, folded: MutableMapping[object, Value], compute: Callable[..., Array]) -> None:
    """`compute` runs a graph with the kernels that would otherwise have run, so no result changes by a bit."""
    has_halves = any(x.dtype in _HALVES for node in graph.nodes for x in node.inputs)
    if not (has_halves and any(node.op in _COSTLY for node in graph.nodes)):
        return
    ends = {x: (found.argument, _table(found, x, folded, compute)) for x, found in _costly_ends(graph).items()}

    @rule(Op([x.producer.op for x in ends if x.producer]))
    def look_up(node: Node) -> Tensor | None:
        if node.output not in ends:
            return None
        argument, table = map(Tensor, ends[node.output])
        return fn.gather(table, fn.bitcast(argument, dtypes.uint16), wrap=False)

    apply_rules(graph, [look_up])


def _table(
    function: Function, result: Value, folded: MutableMapping[object, Value], compute: Callable[[Graph, Array], Array]
) -> Value:
    argument = function.argument
    every_code = Value(TensorType(argument.dtype, (_CODES,)))

    def write(node: Node, operands: list[Tensor]) -> list[Tensor]:
        return [operands[0].reshape().broadcast_to((_CODES,)) if node.op == "broadcast" else like(node, *operands)]

    graph = retype(
        Graph([argument], list(function.nodes), [result]), lambda x: every_code if x is argument else x, write
    )
    if (table := folded.get(key := (argument.dtype, structure_key(graph)))) is None:
        data = compute(graph, np.arange(_CODES, dtype=np.uint16).view(argument.dtype.numpy))
        folded[key] = table = Value(TensorType(result.dtype, (_CODES,)), data=data)
    return table


def _costly_ends(graph: Graph) -> dict[Value, Function]:
    """The last values of costly functions."""
    functions: dict[Value, Function] = {}
    ends = set(graph.outputs)
    for node in graph.nodes:
        numbers = {x: nodes_of_a_number(x) for x in node.inputs}
        parts = [functions.get(x) or Function(x) for x in node.inputs if not numbers[x]]
        makers = dict.fromkeys(chain(*numbers.values(), *(part.nodes for part in parts), [node]))
        is_pure = CORE[node.op].kind == "elementwise" and node.op != "check" and len(makers) <= _MOST_NODES
        if is_pure and len({part.argument for part in parts}) == 1 and parts[0].argument.dtype in _HALVES:
            functions[node.output] = Function(parts[0].argument, tuple(makers))
        else:
            ends.update(node.inputs)
    return {x: found for x in ends if (found := functions.get(x)) and any(node.op in _COSTLY for node in found.nodes)}


def nodes_of_a_number(value: Value) -> tuple[Node, ...]:
    """What makes the value, if it is one fixed number repeated."""
    if (view := value.producer) is None or view.op != "broadcast" or not is_literal(view.inputs[0].type.size, 1):
        return ()
    maker = view.inputs[0].producer
    return (view,) if view.inputs[0].is_constant else (maker, view) if maker and maker.op == "literal" else ()
