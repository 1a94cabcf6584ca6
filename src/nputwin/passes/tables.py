"""Looking up a costly function of one 16-bit float, such as GELU, in a table of all its results."""

from collections.abc import Callable, Sequence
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
_CODES = 1 << 16


class _Function(NamedTuple):
    argument: Value
    is_costly: bool = False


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
            if (argument := ends.get(node.output)) is None:
                return rewriter.add(node.op, inputs, node, **node.attributes)
            types = {"source": argument.dtype, "target": dtypes.uint16}
            (codes,) = rewriter.add("bitcast", [rewriter.renamed(argument)], node, **types)
            operands = [self._table(graph.nodes, argument, node.output), rewriter.cast(codes, dtypes.int64, node)]
            return rewriter.add("gather", operands, node, wrap=False)

        return rewriter.run(rule)

    def _table(self, nodes: Sequence[Node], argument: Value, result: Value) -> Value:
        every_code = Value(TensorType(argument.dtype, (_CODES,)))
        part = Graph([argument], [node for node in nodes if node is not argument.producer], [result])
        rewriter = Rewriter(part, lambda value: every_code if value is argument else value)

        def rule(node: Node, inputs: list[Value]) -> Sequence[Value]:
            if node.op == "broadcast":
                return rewriter.add("broadcast", rewriter.add("reshape", inputs, node, shape=()), node, shape=(_CODES,))
            return rewriter.add(node.op, inputs, node, **node.attributes)

        graph = rewriter.run(rule)
        numbers = [x.data.tobytes() for node in graph.nodes for x in node.inputs if x.data is not None]
        if (key := f"{argument.dtype} {graph} {numbers}") not in self._tables:
            data = self._compute(graph, np.arange(_CODES, dtype=np.uint16).view(argument.dtype.numpy))
            self._tables[key] = Value(TensorType(result.dtype, (_CODES,)), data=data)
        return self._tables[key]


def _costly_ends(graph: Graph) -> dict[Value, Value]:
    """The last values of costly functions, each with its argument."""
    functions: dict[Value, _Function] = {}
    ends = set(graph.outputs)
    for node in graph.nodes:
        varying = [x for x in node.inputs if not _is_one_number(x)]
        parts = [functions.get(x) or _Function(x) for x in varying]
        arguments = {part.argument for part in parts}
        is_pure = CORE[node.op].kind == "elementwise" and node.op != "check"
        if is_pure and len(arguments) == 1 and parts[0].argument.dtype in _HALVES:
            functions[node.output] = _Function(parts[0].argument, node.op in _COSTLY or any(x[1] for x in parts))
        else:
            ends.update(varying)
    return {x: found.argument for x in ends if (found := functions.get(x)) and found.is_costly}


def _is_one_number(value: Value) -> bool:
    if (view := value.producer) is None or view.op != "broadcast":
        return False
    (number,) = view.inputs
    return is_literal(number.type.size, 1) and (number.producer.op == "literal" if number.producer else number.is_constant)
