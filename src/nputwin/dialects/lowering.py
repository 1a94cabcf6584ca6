"""Writing source nodes as core operators, with errors in the user's names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from nputwin.dialects.operator import Subgraph
from nputwin.dialects.registry import Call
from nputwin.errors import Error, LimitExceeded
from nputwin.graph import limits
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Bindings, Expression, Undecided
from nputwin.graph.source import SourceNode
from nputwin.graph.types import PartialType
from nputwin.ops import trace
from nputwin.ops.checks import RuleBroken, require
from nputwin.ops.tensor import Tensor

T = TypeVar("T")

UNNAMED = "\0"
"""Starts the name of an extent that the file leaves unnamed."""

_LONGEST_EXTENT = 1 << 18
"""Each outer product of a tensor with itself can double the length of a symbolic extent."""


def lower(call: Call, values: Mapping[str, Value]) -> dict[str, Value]:
    """Add the node's body to the active trace, and return its outputs by name. May raise `RuleBroken`."""
    body = lower_or_choose(call, values)
    return inline(call, body, values) if isinstance(body, Subgraph) else body


def can_lower(call: Call, values: Mapping[str, Value]) -> bool:
    return not call.operator.eager and all(name in values for name in call.node.inputs if name)


def lower_or_choose(call: Call, values: Mapping[str, Value]) -> dict[str, Value] | Subgraph:
    """As `lower`, but a graph that the node stands for is returned as it is."""
    node, operator, attributes = call
    operands: list[Tensor | None] = []
    for position, name in enumerate(node.inputs):
        is_empty = name and operator.dialect.empty_is_absent and values[name].is_constant and 0 in values[name].shape
        operands.append(None if not name or (is_empty and operator.is_optional(position)) else Tensor(values[name]))
    operator.dialect.check_dtypes(node, [None if x is None else x.dtype for x in operands])
    while operands and operands[-1] is None:
        operands.pop()
    trace.current().source = node
    bodies = {x: replace(attributes[x], evaluate=partial(_lower_graph, attributes[x], values)) for x in node.subgraphs}
    written = trace.current().graph.nodes
    start = len(written)
    returned = _apply(call._replace(attributes=attributes | bodies), operands)
    if isinstance(returned, Subgraph):
        return returned
    results = by_output(call, [x.value for x in ([returned] if isinstance(returned, Tensor) else returned)])
    limits.RANK.check(max((len(x.shape) for x in results.values()), default=0), "a result has")
    _check_sizes(written[start:])
    return results


def _check_sizes(nodes: Sequence[Node]) -> None:
    """At load, an extent that only a run can tell counts as 1."""
    hints, most = trace.current().assumptions.hints, limits.ELEMENTS.most
    bindings = Bindings(hints) if hints else None
    for dims in dict.fromkeys([value.type.shape for node in nodes for value in node.outputs]):
        if any(isinstance(dim, Expression) and len(dim.key) > _LONGEST_EXTENT for dim in dims):
            raise LimitExceeded(f"the formula for an extent has more than {_LONGEST_EXTENT:,} characters")
        shape = bindings.shape(dims) if bindings else [x if isinstance(x, int) else 1 for x in dims]
        if len(shape) > limits.RANK.ceiling or limits.span(shape) > most:
            limits.check_shape(shape)


def _apply(call: Call, operands: Sequence[Any]) -> Any:
    try:
        with limits.within_resources():
            return call.operator.function(*operands, **call.attributes)
    except (ArithmeticError, LookupError, ValueError) as error:  # nonsense that no rule of the operator foresaw
        raise RuleBroken(f"the operands and attributes do not fit together ({error})", **call.attributes) from error


def by_output(call: Call, results: Sequence[T]) -> dict[str, T]:
    outputs = call.node.outputs
    require(len(results) >= len(outputs), f"has {len(outputs)} outputs, but gives only {len(results)}")
    return {name: result for name, result in zip(outputs, results, strict=False) if name}


def passed_to(body: Subgraph, call: Call) -> list[str]:
    """The node's inputs that become those of the graph that it stands for."""
    names, count = list(filter(None, call.node.inputs)), len(body.graph.inputs)
    require(count <= len(names), f"its graph takes {count} inputs, but the node has only {len(names)}")
    return names[len(names) - count :]


def inline(call: Call, body: Subgraph, values: Mapping[str, Value]) -> dict[str, Value]:
    """Lower a graph in the node's place. Raise `Undecided` if a part of it needs a run's arrays."""
    results = _lower_graph(body, values, [Tensor(values[name]) for name in passed_to(body, call)])
    return by_output(call, [x.value for x in results])


def _lower_graph(body: Subgraph, values: Mapping[str, Value], arguments: Sequence[Tensor]) -> list[Tensor]:
    if not all(name in values for name in body.graph.captures):
        raise Undecided
    inner = {name: values[name] for name in body.graph.captures} | body.constants
    inner.update(zip(body.graph.inputs, (x.value for x in arguments), strict=True))
    caller = trace.current().source
    for step in body.calls:
        if not can_lower(step, inner):
            raise Undecided
        try:
            inner.update(lower(step, inner))
        except RuleBroken as broken:
            raise RuleBroken(str(as_error(broken, Error, step, inner))) from broken.__cause__
        except Error as error:
            raise error._at(str(step.node)) from None
    trace.current().source = caller
    return [Tensor(inner[name]) for name in body.graph.outputs]


def run_eagerly(call: Call, operands: Sequence[Any]) -> list[Any]:
    """Several results come as a tuple, since a list is a sequence."""
    returned = _apply(call, operands)
    return list(returned) if isinstance(returned, tuple) else [returned]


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


def as_error(broken: RuleBroken, kind: type[Error], call: Call, values: Mapping[str, Value]) -> Error:
    """The rule, then a line for each value that it concerns; for all the node's inputs if it names none."""
    names = {values[name]: name for name in call.node.inputs if name in values}
    shown: dict[str, Any] = broken.values or {f"input {i}": Tensor(value) for i, value in enumerate(names)}
    rows = []
    for label, item in shown.items():
        if isinstance(item, Tensor):
            name = repr(names[item.value]) if item.value in names else ""
            rows.append((label, name, str(PartialType(item.dtype, _readable(item.shape)))))
        elif item is not None and not isinstance(item, SourceNode | Subgraph):
            rows.append((label, "", str(item) if isinstance(item, PartialType) else f"{_readable(item)!r:.200}"))
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    lines = ["  ".join(filter(None, (a.ljust(widths[0]), b.ljust(widths[1]), c))) for a, b, c in rows]
    error = kind("\n  ".join([broken.rule, *lines]))._at(str(call.node))
    error.__cause__ = broken.__cause__
    return error
