"""Writing source nodes as core operators, in the device's precision and with errors in the user's names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from nputwin.dialects.operator import Call, Subgraph
from nputwin.errors import (
    Error,
    InvalidInput,
    InvalidModel,
    LimitExceeded,
    UnpredictableInput,
    UnpredictableModel,
    internal_error,
)
from nputwin.formats.precision import Precision
from nputwin.graph import limits
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Expression, Undecided
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType
from nputwin.lang import trace
from nputwin.lang.checks import ResultUnpredictable, RuleBroken, require
from nputwin.lang.loops import keeps_loops
from nputwin.lang.tensor import Tensor
from nputwin.lowering.storage import stored

T = TypeVar("T")

UNNAMED = "\0"
"""Starts the name of an extent that the file leaves unnamed."""

_LONGEST_EXTENT = 1 << 18
"""Each outer product of a tensor with itself can double the length of a symbolic extent."""


@contextmanager
def blaming(call: Call, kind: type[Error], values: Mapping[str, Value] = {}) -> Iterator[None]:
    """Name the node in whatever goes wrong. A broken rule is an error of this kind, and anything unforeseen is ours."""
    try:
        with limits.within_resources():
            yield
    except RuleBroken as broken:
        if isinstance(broken, ResultUnpredictable):
            kind = UnpredictableModel if kind is InvalidModel else UnpredictableInput
        raise _described(broken, kind, call, values) from broken.__cause__
    except Error as error:
        raise error._at(str(call.node)) from error.__cause__
    except (Undecided, Warning):  # a warning is raised only where the user has asked for that
        raise
    except Exception as error:
        raise internal_error(error, "lowering it")._at(str(call.node)) from error


def can_lower(call: Call, values: Mapping[str, Value]) -> bool:
    has_lowering = not call.operator.eager or (call.operator.as_loop is not None and keeps_loops())
    return has_lowering and all(map(values.__contains__, filter(None, call.node.inputs)))


def lower(
    call: Call, values: Mapping[str, Value], on_subgraph: Callable[[Subgraph], None] | None = None
) -> dict[str, Value]:
    """Add the node's body to the active trace, and return its outputs by name.

    It raises `Undecided` if that needs a run's arrays. `on_subgraph` is told of a graph that the node stands for.
    """
    active = trace.current()
    caller, outer = active.source, active.precision
    active.source, active.precision = call.node, outer.inside(call.node.label)
    try:
        return _lower(call, values, on_subgraph)
    except Exception:
        with blaming(call, active.blame, values):
            raise
    finally:
        active.source, active.precision = caller, outer


def _lower(call: Call, values: Mapping[str, Value], on_subgraph: Callable[[Subgraph], None] | None) -> dict[str, Value]:
    node, operator, attributes = call
    operands = [Tensor(values[name]) if name else None for name in node.inputs]
    for position, x in enumerate(operands if operator.dialect.empty_is_absent else ()):
        if x is not None and x.value.is_constant and 0 in x.value.shape and operator.is_optional(position):
            operands[position] = None
    operator.dialect.check_dtypes(node, [None if x is None else x.dtype for x in operands])
    while operands and operands[-1] is None:
        operands.pop()
    for name in node.subgraphs if attributes else ():
        body = attributes[name]
        attributes = attributes | {name: replace(body, evaluate=partial(_lower_graph, body, values))}
    active = trace.current()
    written, start, rounds = active.graph.nodes, len(active.graph.nodes), active.precision.storage is not None
    if operator.as_loop is None:
        returned = operator.function(
            *([None if x is None else stored(x) for x in operands] if rounds else operands), **attributes
        )
    else:
        try:
            returned = operator.as_loop(*operands, **attributes)
        except (RuleBroken, InvalidInput, InvalidModel):  # a step that is never taken may break a rule
            raise Undecided from None
    if isinstance(returned, Subgraph):
        if on_subgraph is not None:
            on_subgraph(returned)
        arguments = [Tensor(values[name]) for name in passed_to(returned, call)]
        try:
            results = _lower_graph(returned, values, arguments)
        except InvalidModel as error:
            if node.subgraphs:
                raise
            raise RuleBroken(str(error)) from None  # the body is the standard's, so the user's own values are shown too
        return by_output(call, [x.value for x in results])
    named = by_output(call, [returned] if isinstance(returned, Tensor) else returned)
    _check_sizes(written[start:], named.values())
    return {name: (stored(x) if rounds else x).value for name, x in named.items()}


def _check_sizes(nodes: Sequence[Node], results: Iterable[Tensor]) -> None:
    """At load, an extent that only a run can tell counts as 1."""
    active = trace.current()
    shapes, ranks = [value.shape for node in nodes for value in node.outputs], [x.rank for x in results]
    if active.within_limits.issuperset([*shapes, *ranks]):
        return
    limits.RANK.check(max(ranks, default=0), "a result has")
    hints, most = active.assumptions.hints, limits.ELEMENTS.most
    bindings = Bindings(hints) if hints else None
    for dims in dict.fromkeys(shapes):
        if any(isinstance(dim, Expression) and len(dim.key) > _LONGEST_EXTENT for dim in dims):
            raise LimitExceeded(f"the formula for an extent has more than {_LONGEST_EXTENT:,} characters")
        shape = bindings.shape(dims) if bindings else [x if isinstance(x, int) else 1 for x in dims]
        if len(shape) > limits.RANK.ceiling or limits.span(shape) > most:
            limits.check_shape(shape)
    active.within_limits.update(shapes, ranks)


def by_output(call: Call, results: Sequence[T]) -> dict[str, T]:
    outputs = call.node.outputs
    if len(results) < len(outputs):
        raise RuleBroken(f"has {len(outputs)} outputs, but gives only {len(results)}")
    return {name: result for name, result in zip(outputs, results, strict=False) if name}


def passed_to(body: Subgraph, call: Call) -> list[str]:
    """The node's inputs that become those of the graph that it stands for."""
    names, count = list(filter(None, call.node.inputs)), len(body.graph.inputs)
    require(count <= len(names), f"its graph takes {count} inputs, but the node has only {len(names)}")
    return names[len(names) - count :]


def _lower_graph(body: Subgraph, values: Mapping[str, Value], arguments: Sequence[Tensor]) -> list[Tensor]:
    if not all(name in values for name in body.graph.captures):
        raise Undecided
    inner = {name: values[name] for name in body.graph.captures} | body.constants
    inner.update(zip(body.graph.inputs, (x.value for x in arguments), strict=True))
    for step in body.calls:
        if not can_lower(step, inner):
            raise Undecided
        inner.update(lower(step, inner))
    return [Tensor(inner[name]) for name in body.graph.outputs]


def run_eagerly(call: Call, operands: Sequence[Any], precision: Precision) -> list[Any]:
    """Call an operator on arrays. Several results come as a tuple, since a list is a sequence."""

    def held(x: Any) -> Any:
        is_rounded = precision.storage is not None and not call.node.subgraphs  # whose nodes round for themselves
        return precision.rounded(x) if is_rounded and getattr(x, "dtype", None) == np.float32 else x

    returned = call.operator.function(*map(held, operands), **call.attributes)
    return list(map(held, returned if isinstance(returned, tuple) else [returned]))


def _readable(item: Any) -> Any:
    """With extents as their numbers in a run, and otherwise as None where the file gives them no name."""
    if type(item) in (list, tuple):
        return type(item)(map(_readable, item))
    if not isinstance(item, Expression):
        return item
    try:
        return int(item)
    except Undecided:
        return None if UNNAMED in str(item) else item


def _described(broken: RuleBroken, kind: type[Error], call: Call, values: Mapping[str, Value]) -> Error:
    """The rule, then a line for each value that it concerns; for all the node's inputs if it names none."""
    names = {values[name]: name for name in call.node.inputs if name in values}
    shown: dict[str, Any] = broken.values or {f"input {i}": Tensor(value) for i, value in enumerate(names)}
    rows = []
    for label, item in shown.items():
        if isinstance(item, Tensor):
            value = trace.current().unrounded.get(item.value, item.value)
            name = repr(names[value]) if value in names else ""
            rows.append((label, name, str(PartialType(item.dtype, _readable(item.shape)))))
        elif item is not None and not isinstance(item, SourceNode | Subgraph):
            rows.append((label, "", str(item) if isinstance(item, PartialType) else f"{_readable(item)!r:.200}"))
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    lines = ["  ".join(filter(None, (a.ljust(widths[0]), b.ljust(widths[1]), c))) for a, b, c in rows]
    return kind("\n  ".join([broken.rule, *lines]))._at(str(call.node))
