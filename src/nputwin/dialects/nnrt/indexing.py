"""Operations that pick or place elements by position."""

from collections.abc import Sequence
from typing import Any

from nputwin.dialects.nnrt.images import continued
from nputwin.dialects.nnrt.operations import Parameter, integer, integers, operation, real
from nputwin.dialects.nnrt.shapes import extents_of, one_element
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axes, checked_axis, may_match, require, require_choice
from nputwin.lang.static import dims_of, ints_of
from nputwin.lang.tensor import Tensor, as_tensor, cast
from nputwin.library import spatial


def _parts(x: Tensor, axes: Sequence[int], starts: Sequence[Dim], sizes: Sequence[Dim]) -> Tensor:
    shown = {"x": x, "axes": list(axes), "starts": starts, "sizes": sizes}
    require(len(axes) == len(starts) == len(sizes), "there must be a start and a size for each axis", **shown)
    for axis, start, size in zip(checked_axes(axes, x.rank, x=x), starts, sizes, strict=True):
        fits = may_be_at_most(0, start) and may_be_at_most(1, size) and may_be_at_most(start + size, x.shape[axis])
        require(fits, "each part must have a positive size and lie inside x", **shown)
        x = fn.narrow(x, axis, start, size)
    return x


@operation("SLICE", 29, axes=integers(127))
def slice_(x: Tensor, begin: Tensor, size: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    return _parts(x, axes or range(x.rank), dims_of(begin), dims_of(size))


@operation("CROP", 91, axis=integer(129), offset=integers(130))
def crop(x: Tensor, shape: Tensor, *, axis: int = 0, offset: Sequence[int] = (0,)) -> Tensor:
    """The result has the extents in `shape`. The offsets are for the axes from `axis` on, or one is for them all."""
    axis = checked_axis(axis, x.rank, x=x)
    starts = [0] * axis + [*offset] * (x.rank - axis if len(offset) == 1 else 1)
    return _parts(x, range(x.rank), starts, dims_of(shape))


@operation(
    "STRIDED_SLICE",
    37,
    begin_mask=integer(54, size=None),
    end_mask=integer(55, size=None),
    ellipsis_mask=integer(56, size=None),
    new_axis_mask=integer(57, size=None),
    shrink_axis_mask=integer(58, size=None),
)
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    """Entry i of the three vectors and bit i of the masks make entry i of a NumPy index."""
    lists = dims_of(begin), dims_of(end), ints_of(strides)
    require(
        len(lists[0]) == len(lists[1]) == len(lists[2]),
        "begin, end and strides must have one length",
        begin=begin,
        end=end,
        strides=strides,
    )
    require(ellipsis_mask.bit_count() <= 1, "ellipsis_mask may have only one bit", ellipsis_mask=ellipsis_mask)
    key: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(*lists, strict=True)):
        bit = 1 << position
        if bit & (ellipsis_mask | new_axis_mask):
            key.append(... if bit & ellipsis_mask else None)
        elif bit & shrink_axis_mask:
            key.append(start)
        else:
            key.append(slice(None if bit & begin_mask else start, None if bit & end_mask else stop, step))
    return x[tuple(key)]


@operation("PAD", 24, constant_value=real(43), padding_mode=Parameter(116, dtypes.int32, choices=range(4)))
def pad(x: Tensor, paddings: Tensor, *, constant_value: float = 0.0, padding_mode: int = 0) -> Tensor:
    """Mode 0 adds the constant; 1 mirrors about the edge's element, and 2 about the edge. 3 is reserved."""
    require_choice(range(3), padding_mode=padding_mode)
    require(may_match(paddings.shape, (x.rank, 2)), "paddings must have a pair for each axis", x=x, paddings=paddings)
    amounts = extents_of(paddings)
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    if padding_mode == 0:
        return spatial.pad(x, pairs, cast(as_tensor(constant_value, dtypes.float32), x.dtype))
    fits = all(
        may_be_at_most(n, extent - (padding_mode == 1))
        for pair, extent in zip(pairs, x.shape, strict=True)
        for n in pair
    )
    require(fits, "a mirror image cannot be longer than the axis", x=x, paddings=pairs)
    return continued(x, pairs, "reflect" if padding_mode == 1 else "symmetric")


@operation("GATHER", 16)
def gather(x: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    return fn.take(x, indices, ints_of(one_element(axis=axis))[0], wrap=False)


def coordinates(indices: Tensor, rank: int) -> list[Tensor]:
    fits = indices.rank >= 1 and 1 <= int(indices.shape[-1]) <= rank
    require(fits, f"the last axis of indices must hold 1 to {rank} coordinates", indices=indices)
    return [indices[..., axis] for axis in range(int(indices.shape[-1]))]


@operation("GATHER_ND", 108)
def gather_nd(x: Tensor, indices: Tensor) -> Tensor:
    return fn.gather(x, *coordinates(indices, x.rank), wrap=False)


def _scattered(indices: Tensor, values: Tensor, shape: Tensor, combine: str | None) -> Tensor:
    zeros = fn.full(extents_of(shape), 0, values.dtype)
    places = coordinates(indices, zeros.rank)
    fits = indices.rank >= 2 and may_match(values.shape, places[0].shape + zeros.shape[len(places) :])
    rule = "indices must have two axes or more, and values a slice of the result for each index"
    require(fits, rule, indices=indices, values=values, result=zeros)
    return fn.scatter(zeros, values, *places, combine=combine, wrap=False)


@operation("SCATTER_ND", 103)
def scatter_nd(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    """Values for one place add up."""
    return _scattered(indices, values, shape, None if values.dtype is dtypes.bool_ else "add")


@operation("SPARSE_TO_DENSE", 88)
def sparse_to_dense(indices: Tensor, values: Tensor, shape: Tensor) -> Tensor:
    return _scattered(indices, values, shape, None)


@operation("ONE_HOT", 23, axis=integer(42, size=None))
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    """An index outside [0, depth) turns nothing on."""
    (length,) = dims_of(one_element(depth=depth))
    fits = indices.dtype.is_integer and may_be_at_most(1, length)
    require(fits, "indices must be integers, and depth positive", indices=indices, depth=length)
    is_on = fn.equal(cast(indices, dtypes.int64)[..., None], fn.arange(length))
    return fn.move_axis(fn.where(is_on, one_element(on=on), one_element(off=off)), -1, axis)
