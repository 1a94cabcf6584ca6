"""Primitives that pick or place elements by position."""

from collections.abc import Sequence

from nputwin.dialects.mindspore.primitives import primitive, share
from nputwin.dialects.nnrt import indexing as nnrt
from nputwin.dialects.nnrt.shapes import extents_of, one_element
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axes, checked_axis, require, require_choice
from nputwin.lang.static import dims_of, ints_of
from nputwin.lang.tensor import Tensor, as_tensor, cast
from nputwin.library import spatial

share(GatherNd="GATHER_ND", ScatterNd="SPARSE_TO_DENSE")

_INT32_END = 2**31 - 1
"""The converter narrows ONNX's "to the end" to this."""


@primitive("SliceFusion")
def slice_(x: Tensor, begin: Tensor, size: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    """A size of -1 goes to the end."""
    axes, starts, sizes = checked_axes(axes or range(x.rank), x.rank, x=x), dims_of(begin), dims_of(size)
    require(len(axes) == len(starts) == len(sizes), "there must be a start and a size for each axis", x=x, size=size)
    parts = zip(axes, starts, sizes, strict=True)
    sizes = [x.shape[axis] - start if dims.is_literal(n, -1) else n for axis, start, n in parts]
    return nnrt.slice_(x, begin, fn.from_dims(sizes), axes=axes)


@primitive("StridedSlice")
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides_or_axes: Tensor,
    steps: Tensor | None = None,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """With four inputs this is TensorFlow's operator, and with five it is ONNX's `Slice`."""
    if steps is None:
        masks = {"begin_mask": begin_mask, "end_mask": end_mask, "ellipsis_mask": ellipsis_mask}
        masks |= {"new_axis_mask": new_axis_mask, "shrink_axis_mask": shrink_axis_mask}
        return nnrt.strided_slice(x, begin, end, strides_or_axes, **masks)
    starts, stops, strides = dims_of(begin), dims_of(end), ints_of(steps)
    axes = checked_axes(ints_of(strides_or_axes) or range(len(starts)), x.rank, x=x)
    rule = "begin, end, axes and steps must have one length"
    require(len(axes) == len(starts) == len(stops) == len(strides), rule, begin=begin, end=end, steps=steps)
    key = [slice(None)] * x.rank
    for axis, start, stop, step in zip(axes, starts, stops, strides, strict=True):
        key[axis] = slice(start, None if step > 0 and dims.is_literal(stop, _INT32_END) else stop, step)
    return x[tuple(key)]


@primitive("Crop")
def crop(x: Tensor, like: Tensor, *, axis: int = 0, offsets: Sequence[int] = (0,)) -> Tensor:
    """The result has the shape of the second input, whose data is not read."""
    return nnrt.crop(x, fn.from_dims(like.shape), axis=axis, offset=offsets)


@primitive("PadFusion")
def pad(
    x: Tensor,
    paddings: Tensor,
    value: Tensor | None = None,
    *,
    padding_mode: str = "CONSTANT",
    constant_value: float = 0.0,
) -> Tensor:
    """The paddings are a pair for each axis, in a tensor of any shape. A third input replaces `constant_value`."""
    require_choice(modes := ("CONSTANT", "REFLECT", "SYMMETRIC"), padding_mode=padding_mode)
    require(
        dims.may_equal(paddings.size, 2 * x.rank), "paddings must have a pair for each axis", x=x, paddings=paddings
    )
    if padding_mode != "CONSTANT":
        return nnrt.pad(x, paddings.reshape(x.rank, 2), padding_mode=modes.index(padding_mode))
    amounts, fill = dims_of(paddings), as_tensor(constant_value, dtypes.float32) if value is None else value
    return spatial.pad(x, list(zip(amounts[::2], amounts[1::2], strict=True)), cast(one_element(value=fill), x.dtype))


@primitive("Gather")
def gather(x: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    """A negative index counts from the end."""
    return fn.take(x, indices if indices.dtype.is_integer else cast(indices, dtypes.int32), _axis(axis, x))


def _axis(axis: Tensor, x: Tensor) -> int:
    return checked_axis(ints_of(one_element(axis=axis))[0], x.rank, x=x)


def _along(x: Tensor, indices: Tensor, axis: int) -> list[Tensor]:
    require(indices.rank == x.rank, "indices must have x's rank", x=x, indices=indices)
    return fn.indices_along(indices, checked_axis(axis, x.rank, x=x))


@primitive("GatherD")
def gather_elements(x: Tensor, axis: Tensor, indices: Tensor) -> Tensor:
    return fn.gather(x, *_along(x, indices, _axis(axis, x)))


@primitive("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0) -> Tensor:
    return fn.scatter(x, updates, *_along(x, indices, axis))


@primitive("ScatterNdUpdate")
def scatter_nd_update(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return fn.scatter(x, updates, *nnrt.coordinates(indices, x.rank))


@primitive("TensorScatterAdd")
def tensor_scatter_add(x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return fn.scatter(x, updates, *nnrt.coordinates(indices, x.rank), combine="add")


@primitive("SparseToDense")
def sparse_to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    dense = one_element(default=default).broadcast_to(extents_of(shape))
    places = nnrt.coordinates(indices if indices.rank == 2 else indices.reshape(-1, 1), dense.rank)
    return fn.scatter(dense, values, *places, wrap=False)


@primitive("OneHot")
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor | None = None, *, axis: int = 0) -> Tensor:
    """With three inputs this is ONNX's: the third holds off and on, and a negative index counts from the end."""
    if off is None:
        require(dims.may_equal(on.size, 2), "the third of three inputs must hold two values", values=on)
        off, on = on.reshape(2)[0], on.reshape(2)[1]
        indices = fn.where(indices < 0, indices + cast(one_element(depth=depth), indices.dtype), indices)
    return nnrt.one_hot(indices, depth, on, off, axis=axis)


@primitive("ReverseV2")
def reverse(x: Tensor, *, axis: Sequence[int] = ()) -> Tensor:
    for each in checked_axes(axis, x.rank, x=x):
        x = fn.flip(x, each)
    return x


def _triangle(name: str, side: int) -> None:
    @primitive(name)
    def triangle(x: Tensor, k: Tensor | None = None) -> Tensor:
        require(x.rank >= 2, "x must have at least two axes", x=x)
        diagonals = fn.coordinates(x.shape, -1) - fn.coordinates(x.shape, -2)
        return fn.where(side * (diagonals - (0 if k is None else cast(one_element(k=k), dtypes.int64))) >= 0, x, 0)


_triangle("Triu", 1)
_triangle("Tril", -1)
