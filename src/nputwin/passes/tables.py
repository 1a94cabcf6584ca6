"""Looking up a costly function of one 16-bit float, such as GELU, in a table of all its results."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.dims import is_literal
from nputwin.graph.types import TensorType
from nputwin.ops.core import CORE
from nputwin.passes.rewrite import Rewriter

_HALVES = (dtypes.float16, dtypes.bfloat16)
_COSTLY = ("erf", "tanh", "log", "power", "sin", "cos")
"""A lone `exp` is as fast as a look-up."""
_CODES = 1 << 16
_MOST_NODES = 96


class _Function(NamedTuple):
    argument: Value
    nodes: tuple[Node, ...] = ()


class Tabulator:
    """`compute` runs a graph with the kernels that would otherwise have run, so no result changes by a bit."""

    def __init__(self, compute: Callable[[Graph, Array], Array]) -> None:
        self._compute = compute
        self._tables: dict[str, Value] = {}

    def __call__(self, graph: Graph) -> Graph:
        if not any(node.op in _COSTLY for node in graph.nodes) or not (ends := _costly_ends(graph)):
            return graph
        rewriter = Rewriter(graph)

        def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if (function := ends.get(node.output)) is None:
                return rewriter.keep(node, inputs)
            (codes,) = rewriter.add("bitcast", [rewriter.renamed(function.argument)], node, target=dtypes.uint16)
            operands = [self._table(function, node.output), rewriter.cast(codes, dtypes.int64, node)]
            return rewriter.add("gather", operands, node, wrap=False)

        return rewriter.run(rule)

    def _table(self, function: _Function, result: Value) -> Value:
        argument = function.argument
        every_code = Value(TensorType(argument.dtype, (_CODES,)))
        part = Graph([argument], list(function.nodes), [result])
        rewriter = Rewriter(part, lambda value: every_code if value is argument else value)

        def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if node.op == "broadcast":
                return rewriter.add("broadcast", rewriter.add("reshape", inputs, node, shape=()), node, shape=(_CODES,))
            return rewriter.keep(node, inputs)

        graph = rewriter.run(rule)
        numbers = [x.data.tobytes() for node in graph.nodes for x in node.inputs if x.data is not None]
        if (key := f"{argument.dtype} {graph} {numbers}") not in self._tables:
            data = self._compute(graph, np.arange(_CODES, dtype=np.uint16).view(argument.dtype.numpy))
            self._tables[key] = Value(TensorType(result.dtype, (_CODES,)), data=data)
        return self._tables[key]


def _costly_ends(graph: Graph) -> dict[Value, _Function]:
    """The last values of costly functions."""
    functions: dict[Value, _Function] = {}
    ends = set(graph.outputs)
    for node in graph.nodes:
        numbers = {x: _nodes_of_a_number(x) for x in node.inputs}
        parts = [functions.get(x) or _Function(x) for x in node.inputs if not numbers[x]]
        makers = dict.fromkeys(chain(*numbers.values(), *(part.nodes for part in parts), [node]))
        is_pure = CORE[node.op].kind == "elementwise" and node.op != "check" and len(makers) <= _MOST_NODES
        if is_pure and len({part.argument for part in parts}) == 1 and parts[0].argument.dtype in _HALVES:
            functions[node.output] = _Function(parts[0].argument, tuple(makers))
        else:
            ends.update(node.inputs)
    return {x: found for x in ends if (found := functions.get(x)) and any(node.op in _COSTLY for node in found.nodes)}


def _nodes_of_a_number(value: Value) -> tuple[Node, ...]:
    """What makes the value, if it is one fixed number repeated."""
    if (view := value.producer) is None or view.op != "broadcast" or not is_literal(view.inputs[0].type.size, 1):
        return ()
    maker = view.inputs[0].producer
    return (view,) if view.inputs[0].is_constant else (maker, view) if maker and maker.op == "literal" else ()
