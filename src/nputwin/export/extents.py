"""Symbolic extents as ONNX tensors. One extent is an int64 vector of one element."""

import functools
import itertools
from collections.abc import Iterable

from nputwin.export.builder import Builder, Wire
from nputwin.graph.dims import Dim, Expression, Shape, is_literal, never_negative


def extent(op: Builder, dim: Dim) -> Wire:
    if isinstance(dim, int):
        return op.constant([dim])
    terms = []
    for keys, coefficient in dim.terms.items():
        factors = [_atom(op, dim, key) for key in keys]
        if coefficient != 1 or not keys:
            factors.append(extent(op, coefficient))
        terms.append(functools.reduce(functools.partial(op, "Mul"), factors))
    return functools.reduce(functools.partial(op, "Add"), terms)


def _atom(op: Builder, dim: Expression, key: str) -> Wire:
    atom = dim.atoms[key]
    if not atom.arguments:
        origin = op.symbols[atom.name]
        if callable(origin):
            return origin()
        a, b = (extent(op, x) for x in origin)
        return op("Where", op("Equal", a, 1), b, a)
    a, b = (extent(op, x) for x in atom.arguments)
    if atom.function != "floordiv":
        return op("Where", op("Less", a, b), *((a, b) if atom.function == "min" else (b, a)))
    if not b.number:
        is_zero = op("Equal", b, 0)
        a, b = op("Where", is_zero, 0, a), op("Where", is_zero, 1, b)
    return op("Div", a if all(map(never_negative, atom.arguments)) else op("Sub", a, op("Mod", a, b)), b)


def extents(op: Builder, dims: Iterable[Dim]) -> Wire:
    parts = []
    for are_numbers, run in itertools.groupby(dims, lambda dim: isinstance(dim, int)):
        listed = list(run)
        parts += [op.constant(listed)] if are_numbers else [extent(op, dim) for dim in listed]
    return op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0] if parts else op.constant([])


def scalar(op: Builder, dim: Dim) -> Wire:
    return op.constant(dim) if isinstance(dim, int) else op("Gather", extent(op, dim), 0)


def arange(op: Builder, length: Dim, start: Dim = 0, step: int = 1) -> Wire:
    return op("Range", scalar(op, start), scalar(op, start + length * step), step)


def reshape(op: Builder, x: Wire, old: Shape, new: Shape) -> Wire:
    """Until opset 14 a 0 in the new shape can only mean "as it was", so an empty tensor may need a later one."""
    if old == new:
        return x
    kept = [0 if dim in old[axis : axis + 1] else dim for axis, dim in enumerate(new)]
    if all(isinstance(dim, int) for dim in kept) and 0 not in new:
        return op("Reshape", x, extents(op, kept))
    if [dim for dim in old if not is_literal(dim, 1)] == [dim for dim in new if not is_literal(dim, 1)]:
        for op_type, shape in (("Squeeze", old), ("Unsqueeze", new)):
            if ones := [axis for axis, dim in enumerate(shape) if is_literal(dim, 1)]:
                x = op.over_axes(op_type, x, ones)
        return x
    if op.is_fixed and op.opset < 14 and 0 not in new:  # which differs only if the tensor turns out to be empty
        return op("Reshape", x, extents(op, new))
    return op("Reshape", x, extents(op, new), allowzero=1)
