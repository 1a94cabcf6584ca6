"""Running a model one source node at a time, in float64, holding only the values that are still to be read."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nputwin.compare.error_model.propagation import Propagation, by_trial
from nputwin.compare.error_model.rounding import Arithmetic, Estimate, coarsest, plus
from nputwin.dialects import registry
from nputwin.errors import Error, LimitExceeded
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.precision import Precision
from nputwin.graph.conditions import Conditions
from nputwin.graph.core import Value
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.lowering.inference import infer_types
from nputwin.lowering.segments import lower_segment
from nputwin.runtime.arrays import type_of
from nputwin.runtime.program import Program
from nputwin.runtime.runner import make_engine

Values = dict[str, Estimate]


def varying_nodes(graph: SourceGraph) -> list[SourceNode]:
    """All but those that only put weights into another form, which a device's compiler does once and never dumps."""
    varying, nodes = set(graph.inputs), []
    for node in graph.nodes_for(graph.outputs):
        if not varying.isdisjoint(node.reads) or not graph.outputs.keys().isdisjoint(node.outputs):
            varying.update(node.outputs)
            nodes.append(node)
    return nodes


class _Body(NamedTuple):
    key: object
    conditions: Conditions
    propagation: Propagation
    outputs: list[str]
    narrowest: DType
    source: DType
    """The narrowest float type that it reads, as `narrowest` is of all that it has."""


class Stepper:
    """A checked model. `calls` lacks the nodes whose operators are unknown, and `types` the values that they decide."""

    def __init__(
        self, graph: SourceGraph, track: Callable[[Sequence[SourceNode]], Iterable[SourceNode]] = iter
    ) -> None:
        self._track = track
        self.graph, self.nodes = graph, graph.nodes_for(graph.outputs)
        self.writers = {name: node for node in self.nodes for name in node.outputs if name}
        self._constants = registry.constant_values(graph.constants)
        self._last: _Body | None = None
        try:
            known = [node for node in self.nodes if not registry.unregistered([node])]
            self.calls = {call.node: call for call in registry.resolve(known)}
            self.types = infer_types(list(self.calls.values()), graph.inputs, self._constants)
        except Error as error:
            raise error._at(graph.origin) from error.__cause__
        self.dtypes = {name: x.dtype for name, x in self.types.items() if x.dtype is not None}
        """The model's element types, which the arrays do not show. Running a node adds what inference left open."""

    def walk(self, *streams: dict[str, Any]) -> Iterator[SourceNode]:
        """The nodes in order. Each value is dropped from the streams once its last reader has been dealt with."""
        last_reader = {name: node for node in self.nodes for name in (*node.outputs, *node.reads)}
        for node in self._track(self.nodes):
            yield node
            for name in (*node.reads, *node.outputs):
                if last_reader[name] is node:
                    for values in streams:
                        values.pop(name, None)

    def admit(self, node: SourceNode) -> SourceNode:
        """Let a variant of one of the model's nodes be run."""
        (self.calls[node],) = registry.resolve([node])
        return node

    def can_run(self, node: SourceNode, values: Values) -> bool:
        return node in self.calls and all(name in values or name in self._constants for name in node.reads)

    def run(self, node: SourceNode, values: Values, arithmetic: Arithmetic | None = None) -> Values:
        """The node's outputs. A constant is read from the model unless `values` has its name."""
        try:
            return self._run(node, values, arithmetic)
        except MemoryError as error:
            raise LimitExceeded(f"{self.graph.origin}: {node}: needs more memory than is free: {error}") from None
        except Error as error:
            raise error._at(self.graph.origin) from error.__cause__

    def run_as(self, node: SourceNode, values: Values, precision: Precision) -> Values:
        """A branch or a loop, with each node inside it rounded as the device would."""
        arrays = {name: values[name].value for name in node.reads if name in values}
        constants = {name: self._constants[name] for name in node.reads if name not in arrays}
        types = {name: type_of(x, PartialType(self.dtypes.get(name))) for name, x in arrays.items()}
        wanted = list(filter(None, node.outputs))
        program = Program([self.calls[node]], constants, wanted, make_engine("float64", None, strict=True), precision)
        return dict(zip(wanted, map(Estimate, program.run_on(types, arrays)), strict=True))

    def _run(self, node: SourceNode, values: Values, arithmetic: Arithmetic | None) -> Values:
        call, wanted = self.calls[node], list(filter(None, node.outputs))
        operands = {name: values[name] for name in node.reads if name in values}
        types = {name: type_of(x.value, PartialType(self.dtypes.get(name))) for name, x in operands.items()}
        constants = {name: self._constants[name] for name in node.reads if name not in operands}
        are_tensors = not any(x.containers for x in types.values())
        if are_tensors and (body := self._body(node, types, [x.value for x in operands.values()], constants)):
            if arithmetic is not None:
                arithmetic = arithmetic._replace(storage=coarsest(arithmetic.storage, body.narrowest))
            found = zip(body.outputs, body.propagation.run(list(operands.values()), arithmetic), strict=True)
            return {name: _stored(x, self.dtypes[name], body.source, arithmetic) for name, x in found}
        program = Program([call], constants, wanted, make_engine("float64", None, strict=True))

        def function(arrays: list[Any]) -> list[Any]:
            return program.run_on(types, dict(zip(operands, arrays, strict=True)))

        if arithmetic is None:
            results = list(map(Estimate, function([x.value for x in operands.values()])))
        else:
            storage = coarsest(arithmetic.storage, *map(self.dtypes.get, (*node.reads, *wanted)))
            with np.errstate(all="ignore"):
                results = by_trial(function, list(operands.values()), arithmetic._replace(storage=storage))
        for name, x in zip(wanted, results, strict=True):
            if isinstance(x.value, np.ndarray):
                self.dtypes.setdefault(name, self.guess_dtype(node, dtypes.as_dtype(x.value.dtype)))
        return dict(zip(wanted, results, strict=True))

    def _body(
        self, node: SourceNode, types: dict[str, PartialType], arrays: list[Array], constants: dict[str, Value]
    ) -> _Body | None:
        """None if the node has to run on arrays. The last is kept, since each node runs on several sets of inputs."""
        key, last = (node, *types.items(), *(x.shape for x in arrays)), self._last
        if last is not None and last.key == key and last.conditions.bindings_for(arrays) is not None:
            return last
        self._last = None
        types = {name: x._replace(shape=array.shape) for (name, x), array in zip(types.items(), arrays, strict=True)}
        graph, conditions, covered, outputs, _ = lower_segment(
            [self.calls[node]], lambda name, count: True, types, arrays, constants, Precision(), False
        )
        if covered:
            self.dtypes.update((name, x.dtype) for name, x in outputs.items() if x.dtype is not None)
            used = [*graph.outputs, *(x for step in graph.nodes for x in step.inputs)]
            narrowest = coarsest(dtypes.float64, *(x.dtype for x in used))
            read = [x.dtype for x in used if x.producer is None and x.dtype in dtypes.FLOATS]
            source = coarsest(*read) if read else narrowest
            self._last = _Body(key, conditions, Propagation(graph), list(outputs), narrowest, source)
        return self._last

    def guess_dtype(self, node: SourceNode, found: DType) -> DType:
        """The model's type for an output that nothing types. A float is of the type that the node reads."""
        floats = (self.dtypes[name] for name in node.reads if self.dtypes.get(name) in dtypes.FLOATS)
        return next(floats, found) if found in dtypes.FLOATS else found


def _stored(x: Estimate, dtype: DType, source: DType, arithmetic: Arithmetic | None) -> Estimate:
    """With the rounding of a cast to a narrower float, or of a quantised model, which the float64 graph leaves out."""
    if arithmetic is None or dtype not in dtypes.FLOATS:
        return x
    if coarsest(source, dtype) is source and (arithmetic.bits is None or x.variance is None):
        return x
    return Estimate(x.value, plus(x.total(), arithmetic.noise_of(x.value).variance(x.value)))


def as_values(arrays: Mapping[str, Any]) -> Values:
    return {name: Estimate(x) for name, x in arrays.items()}
