"""Looking up a long function from one byte to another, such as a quantised SiLU, in a table of its 256 results."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Node, Value
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.tensor import Tensor, constant
from nputwin.ops.core import CORE, interpret
from nputwin.passes.bounds import value_range
from nputwin.passes.cpu.lookup_tables import Function, nodes_of_a_number
from nputwin.passes.driver import apply_rules, like, retype, rule
from nputwin.passes.patterns import Op

_BYTES = (dtypes.int8, dtypes.uint8)
_APPROXIMATED = ("exp", "log", "tanh", "erf", "sin", "cos", "power")
_WORTH_A_TABLE = range(14, 200)
"""Nodes in a function."""


def byte_tables(graph: Graph, compute: Callable[..., Array]) -> None:
    """`compute` runs a graph with the kernels that would otherwise have run, so no result changes by a bit."""
    if not any(x.dtype in _BYTES for node in graph.nodes for x in node.inputs):
        return
    functions: dict[Value, Function] = {}
    ends = set(graph.outputs)
    for node in graph.nodes:
        is_look_up = node.op == "gather" and len(node.inputs) == 2 and _takes_any_byte(*node.inputs)
        numbers = {x: nodes_of_a_number(x) for x in node.inputs[is_look_up:]}
        parts = [functions.get(x) or Function(x) for x, makers in numbers.items() if not makers]
        is_pure = is_look_up or (CORE[node.op].kind == "elementwise" and node.op != "check")
        if is_pure and len({part.argument for part in parts}) == 1 and parts[0].argument.dtype in _BYTES:
            makers = dict.fromkeys(chain(*numbers.values(), *(part.nodes for part in parts), [node]))
            if len(makers) < _WORTH_A_TABLE.stop:
                functions[node.output] = Function(parts[0].argument, tuple(makers))
                continue
        ends.update(node.inputs)
    last_bytes = {
        next(
            (
                node.output
                for node in reversed(functions[x].nodes)
                if node.output.dtype in _BYTES and node.output in functions
            ),
            None,
        )
        for x in ends
        if x in functions
    }
    chosen = {x: functions[x] for x in last_bytes if x and len(functions[x].nodes) in _WORTH_A_TABLE}
    tables = {x: _table(function, x, compute) for x, function in chosen.items()}

    @rule(Op([x.producer.op for x in chosen if x.producer]))
    def look_up(node: Node) -> Tensor | None:
        if node.output not in chosen:
            return None
        codes = fn.bitcast(Tensor(chosen[node.output].argument), dtypes.uint8)
        return fn.gather(constant(tables[node.output]), codes, wrap=False)

    apply_rules(graph, [look_up] * bool(chosen))


def _takes_any_byte(table: Value, index: Value) -> bool:
    least, greatest = value_range(index)
    return table.is_constant and len(table.shape) == 1 and least >= 0 and greatest < int(table.shape[0])


def _table(function: Function, result: Value, compute: Callable[..., Array]) -> Array:
    argument = function.argument
    every_code = Value(TensorType(argument.dtype, (256,)))

    def write(node: Node, operands: list[Tensor]) -> list[Tensor]:
        return [operands[0].reshape().broadcast_to((256,)) if node.op == "broadcast" else like(node, *operands)]

    graph = retype(
        Graph([argument], list(function.nodes), [result]), lambda x: every_code if x is argument else x, write
    )
    codes = np.arange(256, dtype=np.uint8).view(argument.dtype.numpy)
    is_exact = not any(node.op in _APPROXIMATED for node in function.nodes)
    return np.array(interpret(graph, [codes])[0]) if is_exact else compute(graph, codes)
