"""The FP8 and FP4 operands of products, and their scales for blocks."""

from nputwin.dialects.ascend.common import CANN_DTYPES
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, ceil_div, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.tensor import Tensor, widen
from nputwin.library.quantise import unpack_fields

_MX_BLOCK = 32


def as_stated(x: Tensor, code: int | None, depth: "Dim | None" = None) -> Tensor:
    """Bytes as the narrow float that `code` says they hold.

    FP4 is packed along the last axis, or along the one before if it is a transposed weight `[..., depth / 2, N]`.
    """
    require_choice((None, *CANN_DTYPES), dtype=code)
    if code is None or (dtype := CANN_DTYPES[code]) is x.dtype or not (dtype.is_float and dtype.itemsize == 1):
        return x
    if dtype.bits == 8:
        return fn.bitcast(x, dtype)
    require(x.rank >= 2, "packed FP4 must have at least two axes", it=x)
    axis = -2 if depth is not None and not may_equal(x.shape[-2], depth) else -1
    return fn.move_axis(
        fn.bitcast(unpack_fields(fn.move_axis(fn.bitcast(x, dtypes.uint8), axis, -1), 4), dtype), -1, axis
    )


def is_narrow_float(x: Tensor) -> bool:
    return x.dtype.is_float and x.dtype.itemsize == 1


def is_mx(scale: Tensor | None) -> bool:
    return scale is not None and scale.dtype is dtypes.float8_e8m0fnu


def mx_values(name: str, x: Tensor, scale: Tensor, axis: int) -> Tensor:
    """x times the scale of each 32 elements along an axis. Scales may come in pairs on a new last axis."""
    rows = fn.move_axis(x, axis, -1)
    if scale.rank == x.rank + 1:
        pairs = fn.move_axis(scale, axis % x.rank, -2)
        scale = pairs.reshape(*pairs.shape[:-2], pairs.shape[-2] * pairs.shape[-1])
    elif scale.rank == x.rank:
        scale = fn.move_axis(scale, axis, -1)
    count = ceil_div(rows.shape[-1], _MX_BLOCK)
    fits = scale.rank and may_match(scale.shape[:-1], rows.shape[:-1]) and may_be_at_most(count, scale.shape[-1])
    require(fits, f"{name} must have a scale for each {_MX_BLOCK} terms of a sum", values=x, **{name: scale})
    return fn.move_axis(widen(rows) * fn.take(widen(scale), fn.arange(rows.shape[-1]) / _MX_BLOCK, -1), -1, axis)


def block_values(name: str, x: Tensor, scale: Tensor, sizes: tuple[int, int]) -> Tensor:
    """x times the scale of each block of so many rows and columns."""
    require(min(sizes) >= 1, "group_sizes must be positive", group_sizes=sizes)
    shape = (*x.shape[:-2], *map(ceil_div, x.shape[-2:], sizes))
    require(may_match(scale.shape, shape), f"{name} must have a scale for each block", values=x, **{name: scale})
    each = fn.take(widen(scale), fn.arange(x.shape[-2]) / sizes[0], -2)
    return widen(x) * fn.take(each, fn.arange(x.shape[-1]) / sizes[1], -1)
