"""Writers of the operators that move elements."""

import math

from nputwin.export.builder import Builder, Wire
from nputwin.export.extents import arange, extents, reshape, scalar
from nputwin.export.writers import widely, writes
from nputwin.formats import dtypes
from nputwin.graph.core import Node
from nputwin.graph.dims import Dim, Shape, product

_SCATTER_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


@writes("reshape")
def _reshape(op: Builder, node: Node, x: Wire, *, shape: Shape) -> Wire:
    return reshape(op, x, node.inputs[0].shape, shape)


@writes("transpose")
def _transpose(op: Builder, node: Node, x: Wire, *, order: tuple[int, ...]) -> Wire:
    return op("Transpose", x, perm=order)


@writes("slice")
def _slice(op: Builder, node: Node, x: Wire, *, starts: Shape, steps: tuple[int, ...], shape: Shape) -> Wire:
    """Forward, and then reversed: `Slice` would take an end before the first element to count from the last."""
    forward, backward = list[Shape](), list[Shape]()
    for axis, (start, step, length) in enumerate(zip(starts, steps, shape, strict=True)):
        if step < 0:
            start, step = start + (length - 1) * step, -step
            backward.append((-1, dtypes.int64.limits[0], axis, -1))
        if (start, step, length) != (0, 1, node.inputs[0].shape[axis]):
            forward.append((start, start + length * step, axis, step))
    for rows in filter(None, (forward, backward)):
        x = op("Slice", x, *(extents(op, column) for column in zip(*rows, strict=True)))
    return x


@writes("concat")
def _concat(op: Builder, node: Node, *parts: Wire, axis: int) -> Wire:
    return op("Concat", *parts, axis=axis)


@writes("windows")
def _windows(
    op: Builder, node: Node, x: Wire, *, strides: tuple[int, ...], dilations: tuple[int, ...], shape: Shape
) -> Wire:
    count = len(strides)
    for axis in range(count, 0, -1):
        corners = op.over_axes("Unsqueeze", arange(op, shape[axis], 0, strides[axis - 1]), [1])
        x = op("Gather", x, op("Add", corners, arange(op, shape[axis + count], 0, dilations[axis - 1])), axis=axis)
    return op("Transpose", x, perm=[0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2), 2 * count + 1])


@writes("pad")
def _pad(op: Builder, node: Node, x: Wire, value: Wire, *, amounts: tuple[Shape, ...]) -> Wire:
    pads = extents(op, [pair[side] for side in (0, 1) for pair in amounts])
    return op.cast(op("Pad", widely(op, x), pads, widely(op, value)), x.dtype)


@writes("gather")
def _gather(op: Builder, node: Node, x: Wire, *indices: Wire, wrap: bool) -> Wire:
    if len(indices) == 1:
        return op("Gather", x, indices[0])
    return op("GatherND", x, op("Concat", *(op.over_axes("Unsqueeze", index, [-1]) for index in indices), axis=-1))


@writes("scatter")
def _scatter(op: Builder, node: Node, x: Wire, updates: Wire, *indices: Wire, combine: str | None, wrap: bool) -> Wire:
    """On rows, since `ScatterND` promises no order."""
    shape, count = node.output.shape, node.inputs[2].type.size
    rows, width = product(shape[: len(indices)]), product(shape[len(indices) :])
    row = None
    for index, dim in zip(indices, shape, strict=False):
        index = op("Where", op("Less", index, 0), op("Add", index, scalar(op, dim)), index) if wrap else index
        row = index if row is None else op("Add", op("Mul", row, scalar(op, dim)), index)
    assert row is not None
    row = reshape(op, row, node.inputs[2].shape, (count,))
    table, updates = reshape(op, x, shape, (rows, width)), reshape(op, updates, node.inputs[1].shape, (count, width))
    op.need(16 if combine in ("add", "multiply") else 18)
    if combine is None:
        # ONNX forbids writing a place twice, so each row looks up its last update, or else itself.
        last = op("ScatterElements", arange(op, rows), row, arange(op, count, rows), reduction="max")
        table = op("Gather", op("Concat", table, updates, axis=0), last)
    else:
        places = op("Expand", op.over_axes("Unsqueeze", row, [1]), extents(op, (count, width)))
        table = op("ScatterElements", table, places, updates, reduction=_SCATTER_REDUCTIONS[combine])
    return reshape(op, table, (rows, width), shape)


def ordered(op: Builder, x: Wire) -> Wire:
    """`widely`, with uint64 moved down so that it keeps its order. Adding the offset again moves it back."""
    return widely(op, op("Add", x, 1 << 63) if x.dtype is dtypes.uint64 else x)


@writes("argsort")
def _argsort(op: Builder, node: Node, x: Wire, *, descending: bool, count: Dim) -> Wire:
    """`TopK` keeps the order of equals but says nothing of NaN, so a second sort puts that in its place."""

    def order_of(keys: Wire, length: Dim = count) -> Wire:
        return op.add("TopK", [keys, extents(op, (length,))], [keys.dtype, dtypes.int64], largest=int(descending))[1]

    if not x.dtype.is_float:
        return order_of(ordered(op, x))
    is_nan = op("IsNaN", x)
    order = order_of(op("Where", is_nan, math.inf, x), node.inputs[0].shape[-1])
    return op("GatherElements", order, order_of(op("GatherElements", widely(op, is_nan), order, axis=-1)), axis=-1)
