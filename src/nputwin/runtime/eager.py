"""Nodes that run on a run's own values, between segments: loops, sequences, and shapes that depend on data."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from nputwin.dialects.operator import Call, Subgraph
from nputwin.errors import InvalidInput
from nputwin.formats.dtypes import as_dtype
from nputwin.formats.precision import Precision
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Graph, Value
from nputwin.graph.dims import symbol
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType, TensorType
from nputwin.lang import at_once
from nputwin.lowering.driver import blaming, by_output, passed_to, run_eagerly
from nputwin.lowering.inference import by_rule, typed, with_typed_subgraphs
from nputwin.ops.core import CORE, make_node
from nputwin.runtime.arrays import beside, type_of
from nputwin.runtime.engine import Engine, Executable, StepSummary


class Program(Protocol):
    """What a step needs of the program around it, and of those of its graphs."""

    constants: Mapping[str, Value]
    precision: Precision
    engine: Engine

    def for_body(self, node: SourceNode, body: Subgraph) -> Program: ...

    def run_on(
        self, types: Mapping[str, PartialType], arrays: dict[str, Any], summaries: list[StepSummary] | None = None
    ) -> list[Any]: ...


_Prepared = tuple[dict[str, PartialType], dict[str, tuple[Subgraph, Program]]]


class EagerStep:
    """One node, for values of these types. With `body`, that graph runs in the node's place."""

    def __init__(
        self, program: Program, call: Call, types: Mapping[str, PartialType], body: Subgraph | None = None
    ) -> None:
        self._program, self.call, self._body = program, call, body
        self.constants = {name: program.constants[name] for name in call.node.reads if name not in types}
        self._types = {name: PartialType(*x.type) for name, x in self.constants.items()} | dict(types)
        self.plans: dict[str, Executable] = {}
        """For the work that it hands to the engine."""
        self._prepared: _Prepared | None = None  # Python 3.11's cached_property has a lock that a fork can leave taken

    @property
    def is_plain(self) -> bool:
        """Whether it only calls the operator's function on tensors, and its runs share no stream of random numbers."""
        node, operator, attributes = self.call
        return self._body is None and operator.infer is None and not node.subgraphs and attributes.get("seed") is None

    def _prepare(self) -> _Prepared:
        """The outputs' expected types, and each graph with its program."""
        call, types = self.call, self._types
        if self._body is None:
            call = with_typed_subgraphs(call, types, self.constants)
            bodies, expected = {name: call.attributes[name] for name in call.node.subgraphs}, by_rule(call, types)
        else:
            body = typed(self._body, types, self.constants)
            bodies, expected = {"": body}, by_output(call, body(*(types[name] for name in passed_to(body, call))))
        return expected, {name: (body, self._program.for_body(call.node, body)) for name, body in bodies.items()}

    def run(self, values: dict[str, Any], summaries: list[StepSummary] | None) -> dict[str, PartialType]:
        """Add the node's outputs to `values`, and return their types. They may share memory with its inputs."""
        call, node = self.call, self.call.node

        def value_of(name: str) -> Any:
            return self.constants[name].data if name in self.constants else values[name] if name else None

        with blaming(call, InvalidInput):
            expected, prepared = self._prepared = self._prepared or self._prepare()
            bodies = {name: self._runnable(*pair, values, summaries) for name, pair in prepared.items()}
            if self._body is None:
                operands, precision = beside([*map(value_of, node.inputs)], ()), self._program.precision
                runnable = call._replace(attributes=call.attributes | bodies)
                token = at_once.ENGINE.set(self._compute)
                try:
                    returned = run_eagerly(runnable, operands, precision.inside(node.label))
                finally:
                    at_once.ENGINE.reset(token)
            else:
                returned = bodies[""](*map(value_of, passed_to(self._body, call)))
            results = by_output(call, [np.asarray(x) if isinstance(x, np.generic) else x for x in returned])
        values.update(results)
        types = {name: type_of(x, expected[name]) for name, x in results.items()}
        if summaries is not None:
            shown = (x if x.containers else x._replace(shape=results[name].shape) for name, x in types.items())
            reason = "it runs the steps above" if bodies else "its shape depends on data"
            summaries.append(StepSummary(node.op_type, ", ".join(map(str, shown)), [node.label], reason))
        return types

    def _compute(self, op: str, operands: Sequence[Any]) -> Any:
        """With one plan for all shapes."""
        engine, extents = self._program.engine, at_once.extents_of(operands)
        if "loop" not in engine.composites:  # only the processor's kernels do irregular work
            return CORE[op].reference(*operands)
        if (key := at_once.signature_of(op, operands)) not in self.plans:
            symbols = map(symbol, extents)
            types = (TensorType(as_dtype(x.dtype), tuple(itertools.islice(symbols, x.ndim))) for x in operands)
            node = make_node(op, list(map(Value, types)), {}, self.call.node)
            self.plans[key] = engine.prepare(Graph(list(node.inputs), [node], [node.output]))
        return self.plans[key].bind(Bindings(extents)).run(operands, [None])[0]

    def _runnable(
        self, body: Subgraph, program: Program, values: Mapping[str, Any], summaries: list[StepSummary] | None
    ) -> Subgraph:
        captured = {name: values[name] for name in body.graph.captures if name not in self.constants}
        outer = {name: self._types[name] for name in captured}

        def evaluate(arguments: Sequence[Any]) -> list[Any]:
            nonlocal summaries
            names = body.graph.inputs
            types = outer | dict(zip(names, map(type_of, arguments, body.inputs), strict=True))
            given = captured | dict(zip(names, arguments, strict=True))
            if summaries is not None:  # the first iteration stands for all
                program.run_on(types, dict(given), summaries)
                summaries = None
            return beside(program.run_on(types, given), ())

        return replace(body, evaluate=evaluate)
