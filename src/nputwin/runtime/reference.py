"""The `reference` and `float64` engines: NumPy, one core node at a time."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.core import Graph, Value
from nputwin.graph.dims import Bindings
from nputwin.graph.limits import require_memory
from nputwin.ops.core import CORE, evaluate
from nputwin.passes.log_sums import keep_digits_of_log_sums
from nputwin.passes.rewrite import live_nodes
from nputwin.passes.widen import widen_to_float64
from nputwin.planner.plan import source_names
from nputwin.runtime.engine import StepSummary


@dataclass
class ReferenceEngine:
    in_float64: bool = False
    strict: bool = True
    symbolic: bool = False

    def prepare(self, graph: Graph) -> "Interpreter":
        graph = widen_to_float64(graph) if self.in_float64 else Graph(graph.inputs, live_nodes(graph), graph.outputs)
        graph = graph if self.strict else keep_digits_of_log_sums(graph)
        return Interpreter(graph, "the engine is NumPy", Bindings({}))


def interpreter_for_strings(graph: Graph) -> "Interpreter | None":
    """What runs a compiled engine's graph if it has strings, which an arena cannot hold."""
    values = itertools.chain(graph.inputs, graph.outputs, *(node.inputs for node in graph.nodes))
    if not any(value.dtype.kind == "string" for value in values):
        return None
    return Interpreter(Graph(graph.inputs, live_nodes(graph), graph.outputs), "the graph has strings", Bindings({}))


@dataclass
class Interpreter:
    graph: Graph
    reason: str
    bindings: Bindings

    def bind(self, bindings: Bindings) -> "Interpreter":
        return Interpreter(self.graph, self.reason, bindings)

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> list[Array]:
        graph = self.graph
        arrays = {x: np.asarray(array, x.dtype.numpy) for x, array in zip(graph.inputs, inputs, strict=True)}

        def array_of(value: Value) -> Array:
            return arrays[value] if value.data is None else value.data

        last_reader = {value: node for node in graph.nodes for value in node.inputs} | dict.fromkeys(graph.outputs)
        for node in graph.nodes:
            arrays.update(
                zip(node.outputs, evaluate(node, list(map(array_of, node.inputs)), self.bindings), strict=True)
            )
            for value in node.inputs:
                if last_reader[value] is node:
                    arrays.pop(value, None)
        require_memory(sum(array_of(value).nbytes for value in graph.outputs))
        return [np.array(array_of(value), order="C") for value in graph.outputs]

    def summaries(self) -> list[StepSummary]:
        return [
            StepSummary(
                node.op,
                f"{node.output.dtype}{list(self.bindings.shape(node.output.shape))}",
                source_names([node]),
                self.reason,
            )
            for node in self.graph.nodes
            if CORE[node.op].kind not in ("view", "source")
        ]
