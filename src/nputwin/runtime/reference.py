"""The `reference` and `float64` engines: NumPy, one core node at a time."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from nputwin.formats.dtypes import Array
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Graph, live_nodes
from nputwin.graph.limits import require_memory
from nputwin.ops.core import CORE, interpret
from nputwin.passes.widen import widen_to_float64
from nputwin.planner.plan import source_names
from nputwin.runtime.engine import StepSummary


@dataclass
class ReferenceEngine:
    in_float64: bool = False
    symbolic: bool = False
    composites: Collection[str] = ()

    def prepare(self, graph: Graph) -> "Interpreter":
        graph = widen_to_float64(graph) if self.in_float64 else Graph(graph.inputs, live_nodes(graph), graph.outputs)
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
        results = interpret(self.graph, inputs, self.bindings)
        require_memory(sum(x.nbytes for x in results))
        return [np.array(x, order="C") for x in results]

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
