"""Core operators that move elements without computing on them."""

import numpy as np

from nputwin.errors import InvalidInput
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


def index_out_of_range(index: int, extent: int) -> InvalidInput:
    return InvalidInput(f"index {index} is out of range for an axis of extent {extent}")


@define("gather", "other", _gathered)
def gather(x: Array, *indices: Array, wrap: bool) -> Array:
    """Index the leading axes of x with int64 tensors of one shape. With `wrap`, -1 is the last element."""
    for index, extent in zip(indices, x.shape, strict=False):
        outside = (index >= extent) | (index < (-extent if wrap else 0))
        if outside.any():
            raise index_out_of_range(index[outside][0], extent)
    return np.asarray(x[indices], x.dtype)
