"""The data of a tensor while the graph is still being written, for operators whose shapes depend on it.

Such data is a constant, or follows from extents, or is an input that the plan will be tied to. Symbolic
extents stay symbolic in arrays of objects, so a new sequence length needs no new plan.
"""

from typing import Any

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph import dims
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim, Expression, Undecided
from nputwin.graph.limits import SHAPE_WORK
from nputwin.lang import trace
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor
from nputwin.ops.core import CORE, evaluate

_WORK_ON_OBJECTS = {"concat", "add", "subtract", "multiply", "negative", "equal", "less", "less_equal", "where"}
_OBJECT_COST = 16
"""Operations that an element counts for if Python handles it, and not NumPy."""
_LONGEST_FORMULA = 1 << 15


def dims_of(x: Tensor) -> list[Dim]:
    """The elements of an integer tensor, in order."""
    require(x.dtype.is_integer, "a shape, axis or count must be an integer tensor", tensor=x)
    simplify = trace.current().assumptions.simplify
    array = _known(x.value, True)
    SHAPE_WORK.check(array.size * _OBJECT_COST, f"reading {array.size:,} extents takes")
    return [simplify(dim if isinstance(dim, Expression) else int(dim)) for dim in array.flat]


def ints_of(x: Tensor) -> list[int]:
    """The same as numbers, which ties the plan to them."""
    return [int(dim) for dim in dims_of(x)]


def array_of(x: Tensor) -> Array:
    return _pinned(_known(x.value, True), x.value)


def scalar_of(x: Tensor) -> Any:
    """The one element of x: a `Dim` for an integer tensor, else a Python number."""
    require(dims.may_equal(x.size, 1), "the tensor must have one element", tensor=x)
    return dims_of(x)[0] if x.dtype.is_integer else array_of(x).item()


def constant_of(x: Tensor) -> Array | None:
    """x's data if the model stores it, for lowerings that have a faster form for some constants."""
    return x.value.data


def _known(wanted: Value, directly: bool) -> Array:
    active = trace.current()
    known, pending = active.known, [wanted]
    while pending:
        value = pending[-1]
        node = value.producer
        if value in known:
            pending.pop()
        elif value in active.unrounded:
            known[value] = _known(active.unrounded[value], directly and value is wanted)
        elif value.data is not None:
            known[value] = value.data
        elif node is None:
            known[value] = active.read_input(value, directly and value is wanted)
        elif missing := [operand for operand in node.inputs if operand not in known]:
            pending.extend(missing)
        else:
            operands = [known[operand] for operand in node.inputs]
            _spend(node, _cost(node, operands))
            known.update(zip(node.outputs, map(_bounded, _evaluate(node, operands), node.outputs), strict=True))
    return known[wanted]


def _spend(node: Node, operations: int) -> None:
    """Long work of an earlier source node is left to a run, where that node's result becomes a segment's input."""
    active = trace.current()
    if node.source is active.source:
        SHAPE_WORK.check(operations, "computing its shape takes")
    elif active.work + operations > SHAPE_WORK.most:
        raise Undecided
    active.work += operations


def _cost(node: Node, operands: list[Array]) -> int:
    if CORE[node.op].kind == "composite":  # it is not worth counting, so the segment ends before the shape is needed
        raise Undecided
    read = [] if node.op == "gather" or CORE[node.op].kind == "view" else operands
    elements = max([*(int(x.type.size) for x in node.outputs), *(x.size for x in read)])
    terms = operands[0].shape[-1] if node.op == "matmul" else 1
    return elements * terms * (_OBJECT_COST if any(x.dtype == object for x in operands) else 1)


def _bounded(array: Array, value: Value) -> Array:
    """Repeated squaring must not grow without end: numbers wrap as their type does, and a long formula is pinned."""
    if array.dtype != object or not value.dtype.is_integer:
        return array
    least, greatest = value.dtype.limits

    def bounded(dim: Dim) -> Dim:
        is_short = isinstance(dim, Expression) and len(dim.key) <= _LONGEST_FORMULA
        if is_short and max(map(abs, dim.terms.values())) < 1 << 64:  # type: ignore[union-attr]
            return dim
        return (int(dim) - least) % (greatest - least + 1) + least

    return _objects(map(bounded, array.flat), array.shape)


def _pinned(array: Array, value: Value) -> Array:
    if array.dtype != object or not value.dtype.is_integer:
        return array
    return np.array([int(dim) for dim in array.flat], value.dtype.numpy).reshape(array.shape)


def _objects(entries: Any, shape: tuple[int, ...]) -> Array:
    return np.fromiter(entries, object, count=int(np.prod(shape))).reshape(shape)


def _evaluate(node: Node, operands: list[Array]) -> list[Array]:
    op, attributes = node.op, node.attributes
    if op == "extents":
        return [_objects(attributes["dims"], (len(attributes["dims"]),))]
    if any(x.dtype == object for x in operands):
        first = operands[0]
        if op in _WORK_ON_OBJECTS or CORE[op].kind == "view":
            plain = [x.astype(object) if x.dtype.kind in "iu" else x for x in operands]
            return [x if x.dtype.kind == "b" else x.astype(object) for x in evaluate(node, plain)]
        if op == "gather":
            return evaluate(node, [first, *map(_pinned, operands[1:], node.inputs[1:])])
        if op == "cast" and attributes["target"] in (dtypes.int32, dtypes.int64) and not attributes["saturate"]:
            return [first]
        if op == "check" and operands[1].all():
            return [first]
        if op == "reduce" and attributes["combine"] in ("add", "multiply"):
            return [getattr(np, attributes["combine"]).reduce(first, attributes["axes"], keepdims=True)]
        if op in ("divide", "remainder", "maximum", "minimum"):
            pairs = list(zip(*(x.astype(object).flat for x in operands), strict=True))
            if op in ("maximum", "minimum"):
                return [_objects((getattr(dims, op)(a, b) for a, b in pairs), first.shape)]
            if all(dims.may_be_at_most(0, a) and dims.may_be_at_most(1, b) for a, b in pairs):
                return [_objects((a // b if op == "divide" else a % b for a, b in pairs), first.shape)]
    return evaluate(node, list(map(_pinned, operands, node.inputs)))
