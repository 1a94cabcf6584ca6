"""Nodes that run on a run's own values, between segments: loops, sequences, and shapes that depend on data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nputwin.dialects.inference import by_rule, typed, with_typed_subgraphs
from nputwin.dialects.lowering import as_error, by_output, passed_to, run_eagerly
from nputwin.dialects.operator import Subgraph
from nputwin.dialects.registry import Call
from nputwin.errors import Error, InvalidInput
from nputwin.graph.dims import Assumptions
from nputwin.graph.types import PartialType
from nputwin.ops.checks import RuleBroken
from nputwin.ops.trace import Trace
from nputwin.runtime.arrays import beside, type_of
from nputwin.runtime.engine import StepSummary

if TYPE_CHECKING:
    from nputwin.runtime.program import Program

_Prepared = tuple[dict[str, PartialType], dict[str, tuple[Subgraph, "Program"]]]


class EagerStep:
    """One node, for values of these types. With `body`, that graph runs in the node's place."""

    def __init__(
        self, program: Program, call: Call, types: Mapping[str, PartialType], body: Subgraph | None = None
    ) -> None:
        self._program, self._call, self._body = program, call, body
        self._constants = {name: program.constants[name] for name in call.node.reads if name not in types}
        self._types = {name: PartialType(*x.type) for name, x in self._constants.items()} | dict(types)
        self._prepared: _Prepared | None = None  # Python 3.11's cached_property has a lock that a fork can leave taken

    def _prepare(self) -> _Prepared:
        """The outputs' expected types, and each graph with its program."""
        call, types = self._call, self._types
        if self._body is None:
            call = with_typed_subgraphs(call, types, self._constants)
            bodies, expected = {name: call.attributes[name] for name in call.node.subgraphs}, by_rule(call, types)
        else:
            body = typed(self._body, types, self._constants)
            bodies, expected = {"": body}, by_output(call, body(*(types[name] for name in passed_to(body, call))))
        return expected, {name: (body, self._program.for_body(body)) for name, body in bodies.items()}

    def run(self, values: dict[str, Any], summaries: list[StepSummary] | None) -> dict[str, PartialType]:
        """Add the node's outputs to `values`, and return their types. They may share memory with its inputs."""
        call, node = self._call, self._call.node

        def value_of(name: str) -> Any:
            return self._constants[name].data if name in self._constants else values[name] if name else None

        try:
            expected, prepared = self._prepared = self._prepared or self._prepare()
            bodies = {name: self._runnable(*pair, values, summaries) for name, pair in prepared.items()}
            if self._body is None:
                returned = run_eagerly(
                    call._replace(attributes=call.attributes | bodies), beside([*map(value_of, node.inputs)], ())
                )
            else:
                returned = bodies[""](*map(value_of, passed_to(self._body, call)))
            results = by_output(call, [np.asarray(x) if isinstance(x, np.generic) else x for x in returned])
        except RuleBroken as broken:
            with Trace(Assumptions()).active():
                raise as_error(broken, InvalidInput, call, {}) from None
        except Error as error:
            raise error._at(str(node)) from None
        values.update(results)
        types = {name: type_of(x, expected[name]) for name, x in results.items()}
        if summaries is not None:
            shown = (x if x.containers else x._replace(shape=results[name].shape) for name, x in types.items())
            reason = "it runs the steps above" if bodies else "its shape depends on data"
            summaries.append(StepSummary(node.op_type, ", ".join(map(str, shown)), [node.label], reason))
        return types

    def _runnable(
        self, body: Subgraph, program: Program, values: Mapping[str, Any], summaries: list[StepSummary] | None
    ) -> Subgraph:
        captured = {name: values[name] for name in body.graph.captures if name not in self._constants}
        outer = {name: self._types[name] for name in captured}

        def evaluate(arguments: Sequence[Any]) -> list[Any]:
            nonlocal summaries
            names = body.graph.inputs
            stage = program.stage(0, outer | dict(zip(names, map(type_of, arguments, body.inputs), strict=True)))
            given = captured | dict(zip(names, arguments, strict=True))
            if summaries is not None:  # the first iteration stands for all
                program.run(stage, dict(given), {}, summaries)
                summaries = None
            return beside(program.run(stage, given, {}), ())

        return replace(body, evaluate=evaluate)
