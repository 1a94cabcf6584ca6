"""Lowering a run of source nodes for the inputs at hand, into a segment that serves all inputs like them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nputwin.dialects.operator import Call, Subgraph
from nputwin.errors import InvalidInput, Unsupported
from nputwin.formats.dtypes import Array
from nputwin.formats.precision import Precision
from nputwin.graph.assumptions import Assumptions
from nputwin.graph.bindings import Guard
from nputwin.graph.conditions import Conditions
from nputwin.graph.core import Graph, Value, live_nodes
from nputwin.graph.dims import Dim, Expression, Undecided, symbol
from nputwin.graph.limits import ELEMENTS, span
from nputwin.graph.types import PartialType, TensorType
from nputwin.lang.trace import Trace
from nputwin.lowering.driver import UNNAMED, can_lower, lower
from nputwin.lowering.inference import Whole
from nputwin.passes.resolve import resolve_extents

_SMALL = 64
"""The most elements of an integer input that a plan treats as extents."""


class Lowered(NamedTuple):
    graph: Graph
    conditions: Conditions
    covered: int
    """How many of the nodes it covers."""
    outputs: dict[str, PartialType]
    body: Subgraph | None
    """The graph that the first node stands for, if that has to run on its own."""


def lower_segment(
    calls: Iterable[Call],
    is_needed: Callable[[str, int], bool],
    types: Mapping[str, PartialType],
    arrays: Sequence[Array],
    constants: Mapping[str, Value],
    precision: Precision,
    symbolic: bool,
    composites: Collection[str] = (),
) -> Lowered:
    """Lower as many of `calls` as can be before they run: up to one that needs data which the others compute.

    `is_needed` tells whether a value is still wanted after so many of them.
    """
    inputs = _Inputs(arrays, symbolic)
    trace = Trace(inputs.assumptions, inputs.read, composites, precision, InvalidInput)
    made: dict[str, Value] = {}
    body: Subgraph | None = None

    def note_subgraph(graph: Subgraph) -> None:
        nonlocal body
        body, inputs.reads_anything = graph, False

    with trace.active():
        trace.graph.inputs = list(map(inputs.add, types.values()))
        values = dict(zip(types, trace.graph.inputs, strict=True))
        count = 0
        for call in calls:
            inputs.reads_anything, body = count == 0, None
            values.update((x, constants[x]) for x in call.node.reads if x not in values and x in constants)
            if not can_lower(call, values):
                break
            try:
                results = lower(call, values, note_subgraph)
            except Undecided:
                if count == 0 and body is None and not call.operator.eager:
                    cause = "its graphs cannot hold loops, sequences or shapes from data"
                    raise Unsupported(f"{call.node}: {cause}") from None
                break
            values.update(results)
            made.update(results)
            count += 1
    outputs = {name: value for name, value in made.items() if is_needed(name, count)}
    trace.graph.outputs = list(outputs.values())
    inputs.conditions.assume(list(inputs.assumptions.guards.values()))
    known = {name: _fixed_extents(value.type, symbolic) for name, value in outputs.items()}
    graph = resolve_extents(trace.graph, inputs.assumptions)
    if inputs.conditions.elements:
        inputs.conditions.shapes = list({x.shape for node in live_nodes(graph) for x in node.outputs})
    return Lowered(graph, inputs.conditions, count, known, None if count else body)


def as_lowered_at_load(whole: Whole, names: Iterable[str], arrays: Sequence[Array]) -> Conditions | None:
    """The conditions under which that lowering holds, if these inputs meet them."""
    extents, guards, unbound = dict[str, tuple[int, int]](), list(whole.guards), set(whole.symbols)
    for position, name in enumerate(names):
        for axis, dim in enumerate(whole.values[name].shape):
            if isinstance(dim, Expression):
                label = str(dim) if dim in unbound else f"{UNNAMED}{position}.{axis}"
                extents[label] = position, axis
                unbound.discard(dim)
                if isinstance(difference := dim - symbol(label), Expression):  # axes that share a name
                    guards.append(Guard(difference, "zero", True))
    conditions = Conditions(extents, guards=guards)
    if unbound or (bindings := conditions.bindings_for(arrays)) is None:
        return None
    shapes = {node.output.shape for node in whole.nodes} if extents else ()
    return conditions if all(span(bindings.shape(shape)) <= ELEMENTS.most for shape in shapes) else None


def _fixed_extents(type_: TensorType, symbolic: bool) -> PartialType:
    return PartialType(type_.dtype, tuple(dim if symbolic and isinstance(dim, int) else None for dim in type_.shape))


class _Inputs:
    """Gives symbols to a segment's inputs, and their data to the lowerings that ask for it."""

    def __init__(self, arrays: Sequence[Array], symbolic: bool) -> None:
        self._arrays, self._symbolic = arrays, symbolic
        self._hints: dict[str, int] = {}
        self._positions: dict[Value, int] = {}
        self.assumptions, self.conditions = Assumptions(self._hints), Conditions()
        self.reads_anything = False

    def add(self, declared: PartialType) -> Value:
        position = len(self._positions)
        array, shape = self._arrays[position], list["Dim"]()
        for axis, number in enumerate(array.shape):
            dim = None if declared.shape is None else declared.shape[axis]
            if not isinstance(dim, int):
                label = f"input{position}.shape[{axis}]" if dim is None else str(dim)
                dim = self._symbol(label, number, self.conditions.extents, (position, axis))
                # Axes that share a name are expected to be equal, but ONNX Runtime does not insist, nor do we.
                if self._hints[label] == number:
                    self.assumptions.is_zero(dim - symbol(label))
            shape.append(self.assumptions.simplify(dim) if self._symbolic else int(dim))
        assert declared.dtype is not None
        value = Value(TensorType(declared.dtype, tuple(shape)))
        self._positions[value] = position
        return value

    def _symbol(
        self, name: str, number: int, origins: dict[str, tuple[int, int]], origin: tuple[int, int]
    ) -> Expression:
        if name in self._hints:
            name = f"{name}~{len(self._hints)}"
        self._hints[name], origins[name] = number, origin
        return symbol(name, may_be_negative=origins is self.conditions.elements)

    def read(self, value: Value, directly: bool) -> Array:
        """The data of a large or a float input is not worth a plan if the segment can end here instead."""
        if (position := self._positions.get(value)) is None:  # it changes with each step of a loop
            raise Undecided
        array = self._arrays[position]
        could_be_extents = value.dtype.is_integer and not value.dtype.is_narrow and array.size <= _SMALL
        if not (could_be_extents or directly or self.reads_anything):
            raise Undecided
        array, shape = np.asarray(array), tuple(map(int, value.shape))
        if not (could_be_extents and self._symbolic):
            self.conditions.contents.append((position, array.tobytes()))
            return array.astype(value.dtype.numpy)
        symbols = (
            self._symbol(f"input{position}[{index}]", number, self.conditions.elements, (position, index))
            for index, number in enumerate(array.reshape(-1).tolist())
        )
        return np.fromiter(symbols, object, array.size).reshape(shape)
