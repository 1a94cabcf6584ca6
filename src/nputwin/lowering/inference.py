"""The type of every value before any run, found by lowering with symbolic extents."""

import itertools
from collections import ChainMap, Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from nputwin.dialects.operator import Call, Subgraph
from nputwin.errors import InvalidModel, LimitExceeded
from nputwin.graph.bindings import Guard
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim, Undecided, symbol
from nputwin.graph.limits import within_resources
from nputwin.graph.types import PartialType, TensorType
from nputwin.lang.checks import require
from nputwin.lang.trace import Trace
from nputwin.lowering.driver import UNNAMED, blaming, by_output, can_lower, lower

_PROBED_RANKS = range(9)
_LONGEST_EXTENT = 1_000
"""In characters. A slice's length names its input's several times, so a chain of them would grow exponentially."""


class Whole(NamedTuple):
    """A model's lowering at load, if that left nothing open. It serves every run that meets the guards as it is."""

    nodes: list[Node]
    values: Mapping[str, Value]
    guards: list[Guard]
    symbols: set[Dim]
    """The extents of the inputs that are not fixed."""


def infer_types(
    calls: Sequence[Call], inputs: Mapping[str, PartialType], constants: Mapping[str, Value]
) -> dict[str, PartialType]:
    """Raise `InvalidModel` for a rule that no input could satisfy. Whatever only a run can tell stays unknown."""
    return infer(calls, inputs, constants, Trace())[0]


def infer(
    calls: Sequence[Call], inputs: Mapping[str, PartialType], constants: Mapping[str, Value], trace: Trace
) -> tuple[dict[str, PartialType], Whole | None]:
    unnamed = (symbol(f"{UNNAMED}{number}") for number in itertools.count())
    values = {name: value for name, value in constants.items() if name not in inputs}
    types = {name: PartialType(*value.type) for name, value in values.items()} | dict(inputs)
    values |= _stand_ins(inputs, unnamed)
    is_whole = all(name in values and name not in constants for name in inputs)
    with trace.active(), within_resources():
        for call in calls:
            found, is_lowered = _infer(call, values, types, unnamed)
            types.update(found)
            is_whole = is_whole and is_lowered
    if not (is_whole and trace.assumptions.is_like_a_run):
        return types, None
    symbols: set[Dim] = {dim for name in inputs for dim in values[name].shape if not isinstance(dim, int)}
    return types, Whole(trace.graph.nodes, values, list(trace.assumptions.guards.values()), symbols)


def _stand_ins(types: Mapping[str, PartialType], unnamed: Iterator[Dim]) -> dict[str, Value]:
    return {
        name: Value(TensorType(dtype, tuple(next(unnamed) if dim is None else dim for dim in shape)))
        for name, (dtype, shape, containers) in types.items()
        if dtype is not None and shape is not None and not containers
    }


def _infer(
    call: Call, values: dict[str, Value], types: Mapping[str, PartialType], unnamed: Iterator[Dim]
) -> tuple[dict[str, PartialType], bool]:
    """The outputs' types, and whether they come from the node's own lowering."""
    try:
        if can_lower(call, values):
            found, is_lowered = {}, True
            for name, value in lower(call, values).items():
                if any(map(_is_too_long, value.shape)):  # to reason about
                    value, is_lowered = _stand_in_for(value, unnamed), False
                values[name], found[name] = value, _shown(value.type)
            return found, is_lowered
        unranked = {name: types.get(name, PartialType()) for name in call.node.inputs if name and name not in values}
        are_tensors = all(x.dtype and not x.containers for x in unranked.values())
        if are_tensors and not call.operator.eager and call.operator.infer is None:
            return _probe(call, values, {name: x.dtype for name, x in unranked.items()}, unnamed), False
    except Undecided:
        pass
    with blaming(call, InvalidModel, values):
        found = by_rule(with_typed_subgraphs(call, types, values), types)
    values.update(_stand_ins(found, unnamed))
    return found, False


def _is_too_long(dim: Dim) -> bool:
    return not isinstance(dim, int) and len(dim.key) > _LONGEST_EXTENT


def _stand_in_for(value: Value, unnamed: Iterator[Dim]) -> Value:
    return Value(TensorType(value.dtype, tuple(next(unnamed) if _is_too_long(dim) else dim for dim in value.shape)))


@lru_cache(maxsize=1024)
def _shown(type_: TensorType) -> PartialType:
    return PartialType(type_.dtype, tuple(None if UNNAMED in str(dim) else dim for dim in type_.shape))


def by_rule(call: Call, types: Mapping[str, PartialType]) -> dict[str, PartialType]:
    """The outputs' types without a lowering: by the operator's own rule, or else by its dialect's."""
    node, operator, attributes = call
    operands = [types.get(name, PartialType()) if name else None for name in node.inputs]
    known = operator.dialect.check_dtypes(node, [None if x is None or x.containers else x.dtype for x in operands])
    if operator.infer is not None:
        return by_output(call, operator.infer(*operands, **attributes))
    for name, x in zip(node.inputs, operands, strict=True):
        require(x is None or not x.containers, f"input {name!r} must be a tensor", found=x)
    return by_output(call, list(map(PartialType, known)))


def with_typed_subgraphs(call: Call, types: Mapping[str, PartialType], values: Mapping[str, Value]) -> Call:
    bodies = {name: typed(call.attributes[name], types, values) for name in call.node.subgraphs}
    return call._replace(attributes=call.attributes | bodies)


def typed(body: Subgraph, types: Mapping[str, PartialType], values: Mapping[str, Value]) -> Subgraph:
    """A copy that can be called on types, given those of the graph around it."""
    graph = body.graph
    stored = {name: values[name] for name in graph.captures if name in values and values[name].data is not None}
    captured = {name: types.get(name, PartialType()) for name in graph.captures if name not in stored}

    def evaluate(given: Sequence[PartialType]) -> list[PartialType]:
        require(len(given) == len(graph.inputs), f"its graph must have {len(given)} inputs", found=list(graph.inputs))
        inputs = {name: _as_declared(name, x, graph.inputs[name]) for name, x in zip(graph.inputs, given, strict=True)}
        with _visiting(body):
            try:
                found = infer_types(body.calls, captured | inputs, stored | body.constants)
            except InvalidModel:  # a graph that is never run need not suit the shapes: exporters guard a Squeeze so
                unshaped = {name: x.unshaped for name, x in (captured | inputs).items()}
                weights = {name: PartialType(x.dtype) for name, x in stored.items()}
                if unshaped == captured | inputs and not stored:
                    raise
                found = infer_types(body.calls, unshaped | weights, body.constants)
        outputs = [found[name] if found[name].dtype else x.unshaped for name, x in graph.outputs.items()]
        last_inputs[:], last_outputs[:] = inputs.values(), outputs
        return outputs

    last_inputs, last_outputs = list(graph.inputs.values()), list(graph.outputs.values())
    check = partial(infer_types, body.calls, graph.inputs, body.constants)
    return replace(body, evaluate=evaluate, check_as_declared=check, inputs=last_inputs, outputs=last_outputs)


_MOST_VISITS = 256
"""Of one subgraph. Each loop around it, and each failure within it, can double them."""
_VISITS: ContextVar[Counter[object]] = ContextVar("visits")


@contextmanager
def _visiting(body: Subgraph) -> Iterator[None]:
    token = _VISITS.set(visits := _VISITS.get(Counter()))
    try:
        visits[body.graph] += 1
        if visits[body.graph] > _MOST_VISITS:
            raise LimitExceeded(f"the types in its nested graphs are not settled after {_MOST_VISITS:,} passes")
        yield
    finally:
        _VISITS.reset(token)


def _as_declared(name: str, given: PartialType, declared: PartialType) -> PartialType:
    agree = given.dtype is None or declared.dtype in (None, given.dtype)
    require(agree, f"its graph's input {name!r} must be given its declared type", declared=declared, given=given)
    return PartialType(given.dtype or declared.dtype, given.shape, declared.containers or given.containers)


def _probe(
    call: Call, values: dict[str, Value], unranked: Mapping[str, object], unnamed: Iterator[Dim]
) -> dict[str, PartialType]:
    """Element types do not depend on rank, so any rank that the operator accepts reveals them.

    A rule that fails alike at every rank, and concerns no tensor's shape, is the model's error.
    """
    failures = []
    for rank in _PROBED_RANKS:
        shapes = (tuple(itertools.islice(unnamed, rank)) for _ in unranked)
        guesses = {name: Value(TensorType(dtype, next(shapes))) for name, dtype in unranked.items()}  # type: ignore[arg-type]
        try:
            return {name: PartialType(x.dtype) for name, x in lower(call, ChainMap(guesses, values)).items()}
        except InvalidModel as error:
            failures.append(error)
    if len(set(map(str, failures))) == 1:
        raise failures[0]
    raise Undecided
