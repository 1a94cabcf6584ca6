"""Operators that pick elements by position."""

import itertools
from collections.abc import Sequence

from nputwin.dialects.onnx.padding import zero_of
from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, ceil_div, clamp, may_be_at_most, may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axes, checked_axis, may_match, require, require_choice
from nputwin.lang.static import constant_of, dims_of, ints_of, scalar_of
from nputwin.lang.tensor import Tensor, cast


def _sliced(
    x: Tensor, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[int] | None, steps: Sequence[int] | None
) -> Tensor:
    axes, steps = range(len(starts)) if axes is None else axes, [1] * len(starts) if steps is None else steps
    lists = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
    require(len(set(map(len, lists.values()))) == 1, "starts, ends, axes and steps must have one length", **lists)
    key = [slice(None)] * x.rank
    for axis, start, end, step in zip(checked_axes(axes, x.rank, x=x), starts, ends, steps, strict=True):
        if step < 0 and not may_be_at_most(0, start + x.shape[axis]):
            start = 0  # where Python would start before the first element, and so take nothing
        key[axis] = slice(start, end, step)
    return x[tuple(key)]


@dialect.operator("Slice")
def slice_by_attributes(x: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None = None) -> Tensor:
    return _sliced(x, starts, ends, axes, None)


@dialect.operator("Slice", since=10)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    along, by = (None if part is None else ints_of(part) for part in (axes, steps))
    return _sliced(x, dims_of(starts), dims_of(ends), along, by)


def _parts(x: Tensor, axis: int, lengths: Sequence[Dim] | None, count: int, last_may_be_short: bool) -> list[Tensor]:
    axis = checked_axis(axis, x.rank, x=x)
    extent = x.shape[axis]
    if not lengths:
        length = ceil_div(extent, count)
        lengths = [clamp(extent - part * length, 0, length) if last_may_be_short else length for part in range(count)]
    fits = len(lengths) == count and all(may_be_at_most(0, length) for length in lengths)
    rule = "the lengths, one for each output, must add up to the axis's extent"
    require(fits and may_equal(sum(lengths), extent), rule, x=x, axis=axis, lengths=list(lengths))
    starts = itertools.accumulate(lengths, initial=0)
    return [fn.narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@dialect.operator("Split", since=2, outputs=None)
def split_by_attribute(x: Tensor, *, axis: int = 0, split: list[int] | None = None, node: SourceNode) -> list[Tensor]:
    return _parts(x, axis, split, len(node.outputs), False)


@dialect.operator("Split", since=13, outputs=None)
def split_(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None, node: SourceNode
) -> list[Tensor]:
    count = len(node.outputs)
    require(num_outputs in (None, count), f"num_outputs must be {count}, as the node has", num_outputs=num_outputs)
    return _parts(x, axis, None if split is None else dims_of(split), count, num_outputs is not None)


@dialect.operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    index = constant_of(indices)
    if index is not None and index.ndim == 0:  # a view, and what exporters use to read one extent of a shape
        return x[(*[slice(None)] * checked_axis(axis, x.rank, x=x), int(index))]
    return fn.take(x, indices, axis)


@dialect.operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    require(indices.rank == x.rank, "x and indices must have one rank", x=x, indices=indices)
    return fn.gather(x, *fn.indices_along(indices, checked_axis(axis, x.rank, x=x)))


@dialect.operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    fits = 0 <= batch_dims < min(x.rank, indices.rank) and may_match(x.shape[:batch_dims], indices.shape[:batch_dims])
    require(fits, "x and indices must share their first batch_dims axes", x=x, indices=indices, batch_dims=batch_dims)
    depth = int(indices.shape[-1])
    require(1 <= depth <= x.rank - batch_dims, "an index must name between one and all axes", x=x, indices=indices)
    batches = [fn.coordinates(indices.shape[:-1], axis) for axis in range(batch_dims)]
    return fn.gather(x, *batches, *(indices[..., axis] for axis in range(depth)))


@dialect.operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: bool = True) -> Tensor:
    require(x.rank >= 2, "x must have at least two axes", x=x)
    above = fn.arange(x.shape[-1]) - fn.arange(x.shape[-2])[:, None]
    diagonal = 0 if k is None else cast(k, dtypes.int64).reshape()
    return fn.where(above >= diagonal if upper else above <= diagonal, x, zero_of(x.dtype))


@dialect.operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require(x.rank == 2, "x must be a matrix", x=x)
    is_on = fn.equal(fn.arange(x.shape[1]) - fn.arange(x.shape[0])[:, None], k)
    return cast(is_on, x.dtype if dtype is None else dtype_of(dtype))


@dialect.operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1, node: SourceNode) -> Tensor:
    require(may_match(values.shape, (2,)), "values must hold the off value and the on value", values=values)
    axis, count = checked_axis(axis, indices.rank + 1, indices=indices), scalar_of(depth)
    count = count if depth.dtype.is_integer else int(count)
    require(may_be_at_most(0, count), "depth cannot be negative", depth=count)
    hot = fn.unsqueeze(cast(indices, dtypes.int64, saturate=True), axis)
    if node.version >= 11:
        hot = fn.where(hot < 0, hot + count, hot)
    classes = fn.arange(count).reshape(count, *[1] * (indices.rank - axis))
    return fn.where(fn.equal(hot, classes), values[1], values[0])


@dialect.operator("ReverseSequence")
def reverse_sequence(x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    require_choice((0, 1), batch_axis=batch_axis)
    require_choice((1 - batch_axis,), time_axis=time_axis)
    fits = x.rank >= 2 and may_match(sequence_lens.shape, (x.shape[batch_axis],))
    require(fits, "x must have two axes or more, and a length for each sequence", x=x, sequence_lens=sequence_lens)
    are_inside = (sequence_lens >= 0) & (sequence_lens <= x.shape[time_axis])
    lengths = fn.unsqueeze(fn.checked(sequence_lens, are_inside, "a length must fit the time axis"), time_axis)
    time = fn.coordinates(x.shape[:2], time_axis)
    return fn.gather(x, *fn.indices_along(fn.where(time < lengths, lengths - 1 - time, time), time_axis))


def _top(x: Tensor, k: Dim, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    axis = checked_axis(axis, x.rank, x=x)
    fits = may_be_at_most(0, k) and may_be_at_most(k, x.shape[axis])
    require(fits, "k must be between 0 and the axis's extent", x=x, axis=axis, k=k)
    order = fn.argsort(x, axis, descending=largest, count=k)
    return fn.gather(x, *fn.indices_along(order, axis), wrap=False), order


@dialect.operator("TopK", outputs=("values", "indices"))
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return _top(x, k, axis, True)


@dialect.operator("TopK", since=10, outputs=("values", "indices"))
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    return _top(x, scalar_of(k), axis, largest)
