"""Core operators that combine many elements into one: reduce, scan and products."""

from typing import Any

import numpy as np

from nputwin.formats import casts, dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.types import TensorType
from nputwin.ops.core import define

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
}


def identity(combine: str, dtype: DType) -> Any:
    """The result of reducing no elements."""
    if combine in ("maximum", "minimum"):
        least, greatest = (-np.inf, np.inf) if dtype.is_float else dtype.limits
        return least if combine == "maximum" else greatest
    return {"add": 0, "multiply": 1, "and": True, "or": False}[combine]


def _reduced(x: TensorType, *, combine: str, axes: tuple[int, ...]) -> TensorType:
    return TensorType(x.dtype, tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape)))


def _multiplied(a: TensorType, b: TensorType, *, summed: int = 1, dtype: DType | None = None) -> TensorType:
    return TensorType(dtype or a.dtype, (*a.shape[:-summed], b.shape[-1]))


@define("reduce", "other", _reduced)
def reduce(x: Array, *, combine: str, axes: tuple[int, ...]) -> Array:
    """Reduced axes stay, with extent 1. NaN wins a maximum or minimum; which zero wins is left open."""
    dtype = dtypes.as_dtype(x.dtype)
    carrier = np.float64 if dtype.is_float and combine == "add" else x.dtype
    return _UFUNCS[combine].reduce(x, axes, carrier, keepdims=True, initial=identity(combine, dtype)).astype(x.dtype)


@define("scan", "other", lambda x, **attributes: x)
def scan(x: Array, *, combine: str, axis: int) -> Array:
    return _UFUNCS[combine].accumulate(x, axis, x.dtype)


@define("matmul", "other", _multiplied)
def matmul(a: Array, b: Array, *, summed: int = 1, dtype: DType | None = None) -> Array:
    """`[..., m, k]` by `[..., k, n]`, summed in a's type. b may be narrower, so that weights stay small in memory.

    Only the CPU's last pass sets the attributes: k is then a's last `summed` axes, and the sum has the type `dtype`.
    """
    dtype = dtype or dtypes.as_dtype(a.dtype)
    a = a.reshape(*a.shape[:-summed], b.shape[-2])
    return np.matmul(*(casts.cast(x, dtypes.as_dtype(x.dtype), dtype) for x in (a, b)))


@define("dot", "other", lambda x, y: TensorType(x.dtype, ()))
def dot(x: Array, y: Array) -> Array:
    """The inner product of two vectors. Unlike `matmul` it is summed in blocks, so threads can share it."""
    return np.dot(x.astype(np.float64), y.astype(np.float64)).astype(x.dtype)
