"""Operators that move elements, or make them from shapes."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nputwin.dialects.onnx import indexing, shapes
from nputwin.dialects.tflite.conv_matmul import weight_scales
from nputwin.dialects.tflite.operators import (
    Input,
    current_node,
    dialect,
    operator,
    output,
    output_scale,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph import dims
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import checked_axes, checked_axis, may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, as_tensor, broadcast_shape, cast
from nputwin.library import spatial
from nputwin.library.fixed_point import (
    long,
)


@operator("RESHAPE")
def reshape(x: Input, shape: Input | None = None, *, new_shape: Sequence[int] = ()) -> Tensor:
    if shape is not None and shape.rank == 1:
        return x.reshape(*static.dims_of(shape))
    return x.reshape(
        *(() if list(new_shape) == [0] else new_shape or output().shape)
    )  # old files write a scalar as [0]


@operator("SQUEEZE")
def squeeze(x: Input, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    axes = {checked_axis(axis, x.rank, input=x) for axis in squeeze_dims}
    return fn.squeeze(x, *(axes or (axis for axis, extent in enumerate(x.shape) if extent == 1)))


@operator("EXPAND_DIMS")
def expand_dims(x: Input, axis: Input) -> Tensor:
    return fn.unsqueeze(x, static.scalar_of(axis))


@operator("TRANSPOSE")
def transpose(x: Input, order: Input) -> Tensor:
    return x.transpose(*static.ints_of(order))


@operator("BROADCAST_TO")
def broadcast_to(x: Input, shape: Input) -> Tensor:
    return x.broadcast_to(shapes.extents_of(shape))


@operator("TILE")
def tile(x: Input, multiples: Input) -> Tensor:
    return shapes.tile(x, multiples)


@operator("SHAPE")
def shape_(x: Input) -> Tensor:
    return cast(fn.from_dims(x.shape), output().dtype)


@operator("RANK")
def rank(x: Input) -> Tensor:
    return as_tensor(x.rank, dtypes.int32)


@operator("BROADCAST_ARGS")
def broadcast_args(a: Input, b: Input) -> Tensor:
    return cast(fn.from_dims(broadcast_shape(shapes.extents_of(a), shapes.extents_of(b))), a.dtype)


@operator("FILL")
def fill(shape: Input, value: Input) -> Tensor:
    return value.reshape().broadcast_to(shapes.extents_of(shape))


@operator("ZEROS_LIKE")
def zeros_like(x: Input) -> Tensor:
    return fn.full(x.shape, 0, x.dtype)


@operator("RANGE")
def range_(start: Input, limit: Input, delta: Input) -> Tensor:
    return shapes.range_(start, limit, delta)


def _as_output(x: Input) -> Tensor:
    """Only uint8 is rescaled, and in floats."""
    out = output()
    if (
        x.dtype is not dtypes.uint8
        or not x.declared.is_quantised
        or (x.scale, x.declared.zero_point) == (out.scale, out.zero_point)
    ):
        return x
    factor = x.scale * (1 / output_scale())
    steps = cast(x, dtypes.float32) * float(factor) + float(-x.declared.zero_point * factor)
    return cast(fn.clip(cast(steps, dtypes.int32, rounding="round") + out.zero_point, 0, 255), dtypes.uint8)


@operator("CONCATENATION", fuses=True)
def concatenation(*parts: Input, axis: int = 0) -> Tensor:
    require(parts, "there must be an input")
    return fn.concat([_as_output(x) if x.rank else x[None] for x in parts], axis)


@operator("PACK")
def pack(*parts: Input, axis: int = 0) -> Tensor:
    require(parts, "there must be an input")
    return fn.concat([fn.unsqueeze(x, axis) for x in parts], axis)


def _parts(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    fits = all(may_be_at_most(0, n) for n in lengths) and may_equal(sum(lengths), x.shape[axis])
    require(fits, "the parts must cover the axis", input=x, axis=axis, lengths=list(lengths))
    return [
        fn.narrow(x, axis, start, n)
        for start, n in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    ]


@operator("UNPACK")
def unpack(x: Input, *, axis: int = 0) -> list[Tensor]:
    axis = checked_axis(axis, x.rank, input=x)
    return [fn.squeeze(part, axis) for part in _parts(x, axis, [1] * len(current_node().outputs))]


@operator("SPLIT")
def split(axis: Input, x: Input) -> list[Tensor]:
    along, count = checked_axis(static.scalar_of(axis), x.rank, input=x), len(current_node().outputs)
    return _parts(x, along, [x.shape[along] // count] * count)


@operator("SPLIT_V")
def split_v(x: Input, size_splits: Input, axis: Input) -> list[Tensor]:
    along, lengths = checked_axis(static.scalar_of(axis), x.rank, input=x), static.dims_of(size_splits)
    return _parts(x, along, [x.shape[along] - sum(lengths) - 1 if n == -1 else n for n in lengths])


def _amounts(x: Tensor, paddings: Tensor) -> list[tuple[Dim, Dim]]:
    amounts = static.dims_of(paddings)
    fits = len(amounts) == 2 * x.rank and all(may_be_at_most(0, n) for n in amounts)
    require(fits, "each axis must have two amounts, which are not negative", input=x, paddings=amounts)
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@operator("PAD", "PADV2")
def pad(x: Input, paddings: Input, value: Input | None = None) -> Tensor:
    require_dtype([x.dtype], value=value)
    return spatial.pad(x, _amounts(x, paddings), x.declared.zero_point if value is None else value)


@operator("MIRROR_PAD")
def mirror_pad(x: Input, paddings: Input, *, mode: str = "REFLECT") -> Tensor:
    require_choice(("REFLECT", "SYMMETRIC"), mode=mode)
    y: Tensor = x
    for axis, (before, after) in enumerate(_amounts(x, paddings)):
        skipped, extent = int(mode == "REFLECT"), x.shape[axis]
        if not (dims.is_literal(before, 0) and dims.is_literal(after, 0)):
            fits = all(may_be_at_most(n + skipped, extent) for n in (before, after))
            require(fits, "a mirror must fit in the input", input=x, axis=axis, amounts=[before, after])
            mirror = fn.flip(y, axis)
            y = fn.concat(
                [
                    fn.narrow(mirror, axis, extent - skipped - before, before),
                    y,
                    fn.narrow(mirror, axis, skipped, after),
                ],
                axis,
            )
    return y


@operator("SLICE")
def slice_(x: Input, begin: Input, size: Input) -> Tensor:
    starts, lengths = static.dims_of(begin), static.dims_of(size)
    require(len(starts) == len(lengths) == x.rank, "begin and size must have an entry for each axis", input=x)
    lengths = [extent - start if n == -1 else n for extent, start, n in zip(x.shape, starts, lengths, strict=True)]
    for extent, start, n in zip(x.shape, starts, lengths, strict=True):
        fits = may_be_at_most(0, start) and may_be_at_most(0, n) and may_be_at_most(start + n, extent)
        require(fits, "the slice must lie inside the input", input=x, begin=starts, size=lengths)
    return x.window(*((start, 1, n) for start, n in zip(starts, lengths, strict=True)))


@operator("STRIDED_SLICE")
def strided_slice(
    x: Input,
    begin: Input,
    end: Input,
    strides: Input,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    starts, stops, steps, key = static.dims_of(begin), static.dims_of(end), static.ints_of(strides), list[Any]()
    require(
        len(starts) == len(stops) == len(steps), "begin, end and strides must have one length", begin=begin, end=end
    )
    require(ellipsis_mask.bit_count() <= 1, "there may be only one ellipsis", ellipsis_mask=ellipsis_mask)
    for place, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if ellipsis_mask >> place & 1 or new_axis_mask >> place & 1:
            key.append(... if ellipsis_mask >> place & 1 else None)
        elif shrink_axis_mask >> place & 1:
            key.append(0 if begin_mask >> place & 1 else start)
        else:
            stop = start + stop if offset else stop
            key.append(slice(None if begin_mask >> place & 1 else start, None if end_mask >> place & 1 else stop, step))
    return x[tuple(key)]


@operator("REVERSE_V2")
def reverse(x: Input, axes: Input) -> Tensor:
    return functools.reduce(fn.flip, checked_axes(static.ints_of(axes), x.rank, input=x), Tensor(x.value))


@operator("REVERSE_SEQUENCE")
def reverse_sequence(x: Input, lengths: Input, *, seq_dim: int = 0, batch_dim: int = 0) -> Tensor:
    leading = checked_axes((batch_dim, seq_dim), x.rank, input=x)
    order = [*leading, *(axis for axis in range(x.rank) if axis not in leading)]
    y = indexing.reverse_sequence(x.transpose(*order), long(lengths), batch_axis=0, time_axis=1)
    return y.transpose(*map(order.index, range(x.rank)))


@operator("GATHER")
def gather(x: Input, indices: Input, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    axis, batch_dims = checked_axis(axis, x.rank, input=x), batch_dims + indices.rank * (batch_dims < 0)
    if not batch_dims:
        return fn.take(x, indices, axis, wrap=False)
    fits = 0 < batch_dims <= min(axis, indices.rank) and may_match(x.shape[:batch_dims], indices.shape[:batch_dims])
    require(fits, "batch_dims must count axes that lead both operands", input=x, indices=indices, batch_dims=batch_dims)
    places = fn.unsqueeze(indices, *range(batch_dims, axis))
    shape = (*x.shape[:axis], *indices.shape[batch_dims:])
    return fn.gather(x, *(fn.coordinates(shape, each) for each in range(axis)), places, wrap=False)


@operator("GATHER_ND")
def gather_nd(x: Input, indices: Input) -> Tensor:
    return indexing.gather_nd(x, indices)


@operator("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Input, table: Input) -> Tensor:
    rows = fn.gather(table, indices, wrap=False)
    if not (table.declared.is_quantised and output().dtype.is_float):
        return rows
    scales = table.along_axis(weight_scales(table, 0))
    scales = fn.gather(scales, indices, wrap=False) if scales.rank else scales
    return cast(fn.bitcast(rows, dtypes.int8), dtypes.float32) * scales


@operator("ONE_HOT")
def one_hot(indices: Input, depth: Input, on: Input, off: Input, *, axis: int = -1) -> Tensor:
    count = static.scalar_of(depth)
    require(
        depth.dtype.is_integer and may_be_at_most(0, count), "depth must be an integer, and not negative", depth=count
    )
    return fn.move_axis(fn.where(fn.equal(long(indices)[..., None], fn.arange(count)), on, off), -1, axis)


@operator("SCATTER_ND")
def scatter_nd(indices: Input, updates: Input, shape: Input) -> Tensor:
    require(
        indices.rank and may_be_at_most(1, indices.shape[-1]),
        "indices must end in an axis of coordinates",
        indices=indices,
    )
    places = (indices[..., axis] for axis in range(int(indices.shape[-1])))
    combine = "maximum" if updates.dtype is dtypes.bool_ else "add"
    return fn.scatter(
        fn.full(shapes.extents_of(shape), 0, updates.dtype), updates, *places, combine=combine, wrap=False
    )


@operator("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Input, update: Input, starts: Input) -> Tensor:
    fits = (
        x.rank == update.rank >= 1
        and may_match(starts.shape, (x.rank,))
        and all(map(may_be_at_most, update.shape, x.shape))
    )
    require(fits, "the update must fit in the input, with a start for each axis", input=x, update=update, starts=starts)
    places = (
        fn.coordinates(update.shape, n) + fn.clip(long(starts[n]), 0, x.shape[n] - update.shape[n])
        for n in range(x.rank)
    )
    return fn.scatter(x, update, *places)


@dialect.operator("WHERE", eager=True)
def where(condition: Array) -> Array:
    return np.argwhere(condition)
