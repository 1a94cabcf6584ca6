"""Core operators that move elements without computing on them."""

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import Shape
from nputwin.graph.types import TensorType
from nputwin.ops.core import define


def _with_shape(x: TensorType, *, shape: Shape, **attributes: object) -> TensorType:
    return TensorType(x.dtype, shape)


def _transposed(x: TensorType, *, order: tuple[int, ...]) -> TensorType:
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in order))


def _joined(*parts: TensorType, axis: int) -> TensorType:
    dtype, shape = parts[0]
    return TensorType(dtype, (*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :]))


def _padded(x: TensorType, value: TensorType, *, amounts: tuple[Shape, ...]) -> TensorType:
    return TensorType(x.dtype, tuple(sum(pair, dim) for dim, pair in zip(x.shape, amounts, strict=True)))


def _gathered(x: TensorType, *indices: TensorType, wrap: bool) -> TensorType:
    return TensorType(x.dtype, indices[0].shape + x.shape[len(indices) :])


@define("broadcast", "view", _with_shape)
def broadcast(x: Array, *, shape: tuple[int, ...]) -> Array:
    """Repeat along new leading axes, and along those whose extent is the number 1."""
    return np.broadcast_to(x, shape)


@define("reshape", "view", _with_shape)
def reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


@define("transpose", "view", _transposed)
def transpose(x: Array, *, order: tuple[int, ...]) -> Array:
    return x.transpose(order)


@define("slice", "view", _with_shape)
def slice_(x: Array, *, starts: tuple[int, ...], steps: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Element i of an axis is element `start + i * step` of x, which the lowering has shown to exist."""
    from_starts = tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))
    return x[from_starts][tuple(map(slice, shape))]


@define("concat", "other", _joined)
def concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


@define("windows", "view", _with_shape)
def windows(x: Array, *, strides: tuple[int, ...], dilations: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """`[batch, *spatial, channels]` as `[batch, *positions, *kernel, channels]`. Every window lies inside x."""
    spatial = x.strides[1:-1]
    steps = [step * factor for factors in (strides, dilations) for step, factor in zip(spatial, factors, strict=True)]
    steps = [step * (n > 1) for step, n in zip(steps, shape[1:-1], strict=True)]  # one never taken may pass 64 bits
    return np.lib.stride_tricks.as_strided(x, shape, (x.strides[0], *steps, x.strides[-1]), writeable=False)


@define("pad", "other", _padded)
def pad(x: Array, value: Array, *, amounts: tuple[tuple[int, int], ...]) -> Array:
    """Put so many copies of the scalar `value` before and after x along each axis."""
    padded = np.full([before + n + after for n, (before, after) in zip(x.shape, amounts, strict=True)], value, x.dtype)
    padded[tuple(slice(before, before + n) for n, (before, _) in zip(x.shape, amounts, strict=True))] = x
    return padded


def index_out_of_range(index: int, extent: int) -> InvalidInput:
    return InvalidInput(f"index {index} is out of range for an axis of extent {extent}")


@define("gather", "other", _gathered)
def gather(x: Array, *indices: Array, wrap: bool) -> Array:
    """Index the leading axes of x with int64 tensors of one shape. With `wrap`, -1 is the last element."""
    _check_indices(indices, x.shape, wrap)
    return np.asarray(x[indices], x.dtype)


@define("scatter", "other", lambda x, *operands, **attributes: x)
def scatter(x: Array, updates: Array, *indices: Array, combine: str | None, wrap: bool) -> Array:
    """A copy of x in which what `gather` would read is replaced by `updates`, or combined with them, in order."""
    _check_indices(indices, x.shape, wrap)
    result = x.copy()
    if combine is None:
        result[indices] = updates
    else:
        getattr(np, combine).at(result, indices, updates)
    return result


@define("argsort", "other", lambda x, *, descending, count: TensorType(dtypes.int64, (*x.shape[:-1], count)))
def argsort(x: Array, *, descending: bool, count: int) -> Array:
    """The first `count` places along the last axis. Equal elements keep their order, and NaN is the greatest."""
    order = np.argsort(x[..., ::-1] if descending else x, kind="stable")
    return (x.shape[-1] - 1 - order[..., ::-1] if descending else order)[..., :count].astype(np.int64)


def _check_indices(indices: tuple[Array, ...], shape: tuple[int, ...], wrap: bool) -> None:
    for index, extent in zip(indices, shape, strict=False):
        outside = (index >= extent) | (index < (-extent if wrap else 0))
        if outside.any():
            raise index_out_of_range(index[outside][0], extent)
